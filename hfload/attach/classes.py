"""What a tokenizer class adds to a vocabulary, and notes on what its Python would do that hfload does not."""

from collections.abc import Iterator

from hfload.base.engine import Engine
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import AddedToken, Config
from hfload.config.classes import TokenizerClass
from hfload.errors import FileError, show
from hfload.notes import Note

_MOST_SENTINELS = 100_000
_NOT_FOLLOWED = "setting_not_followed"


def sentinel_tokens(row: TokenizerClass, engine: Engine, config: Config) -> list[AddedToken]:
    """T5's <extra_id_N>, which follow the file's tokens in falling order, unless a file declares them."""
    if not row.sentinels:
        return []
    count = config.class_options.get("extra_ids", row.sentinels)
    if type(count) is not int or not 0 <= count <= _MOST_SENTINELS:
        raise FileError(f"tokenizer_config.json: extra_ids is {show(count)}; make it a number up to {_MOST_SENTINELS}")
    tokens = []
    for id, number in enumerate(reversed(range(count)), engine.base_size):
        text = f"<extra_id_{number}>"
        if engine.token_to_id(text) is not None:
            tokens.append(AddedToken(text))
        elif id not in engine.added.by_id:
            tokens.append(AddedToken(text, id))
    return tokens


def unknown_class_note(config: Config, file_name: str) -> Note:
    """For a class that comes with the model, whose Python hfload never runs."""
    return Note(
        "tokenizer_class_unknown",
        f"hfload does not know {config.tokenizer_class} and runs no model's Python, so {file_name} is used as it is; "
        "if that class changes the text or adds tokens around it, the ids differ",
    )


def notes_on_tokenizer_json(row: TokenizerClass, engine: HuggingFaceTokenizer, config: Config) -> Iterator[Note]:
    """Where a setting or the class asks for something other than tokenizer.json, which is used as written."""
    wanted = config.add_prefix_space
    if wanted is not None and engine.decodes_bytes and wanted != engine.adds_prefix_space:
        actual = "adds a space" if engine.adds_prefix_space else "adds no space"
        yield Note(
            _NOT_FOLLOWED,
            f"add_prefix_space is {wanted} in {config.origin('add_prefix_space')}, but tokenizer.json {actual} before "
            "a text, and is used as written",
        )
    tells_case = "{Lu}" in str(engine.pipeline.pre_tokenizer)  # Mistral's pattern has a class of capitals
    if config.class_options.get("fix_mistral_regex") and not tells_case:
        yield Note(
            _NOT_FOLLOWED,
            "fix_mistral_regex is set, but tokenizer.json lacks Mistral's split pattern, and is used as written",
        )
    if row.beyond_json:
        yield Note(
            _NOT_FOLLOWED,
            f"in transformers this model's class also {row.beyond_json}; hfload uses tokenizer.json as written",
        )


def notes_on_frame(row: TokenizerClass, engine: Engine, config: Config) -> Iterator[Note]:
    """Where an option such as NLLB's src_lang names a token to put around a text, and the frame has none like it."""
    around = "".join(engine.id_to_token(id) or "" for id in (*engine.frame.prefix, *engine.frame.suffix))
    for option in row.frame_options:
        value = config.class_options.get(option)
        if value and str(value) not in around:
            yield Note(
                _NOT_FOLLOWED,
                f"{option} is {value!r} in tokenizer_config.json, which hfload does not follow: `encode` puts "
                f"{around!r} around a text; to choose others, write them into it and pass add_bos=False, add_eos=False",
            )
