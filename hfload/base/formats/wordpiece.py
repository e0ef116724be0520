"""vocab.txt, with the pipeline that BERT's tokenizer class gives it."""

from typing import Any

from hfload.base.formats.assemble import spec_of
from hfload.base.formats.contents import Spec, Vocabulary, VocabularyFile, declared_name, followed_class
from hfload.config.classes import BERT
from hfload.errors import FileError
from hfload.notes import Note
from hfload.sources.reading import MAX_VOCABULARY_BYTES, read_text

_LONGEST_WORD = 100  # characters; BERT writes a longer word as [UNK]


def read(file: VocabularyFile) -> Vocabulary:
    """A vocab.txt, which has one token to a line, as a model's vocabulary."""
    path = file.path
    config = file.config
    row = followed_class(file)
    notes: tuple[Note, ...] = ()
    if declared_name(config) is None:
        row = BERT
        notes = (Note("tokenizer_class_assumed", f"no file names a tokenizer class, so {path.name} is read as BERT's"),)
    if row.pipeline != "bert":
        raise FileError(
            f"{path}: hfload does not know how the tokenizer class ({declared_name(config)}) splits text; add a "
            'tokenizer.json, or if it is BERT\'s way, "tokenizer_class": "BertTokenizer" in tokenizer_config.json'
        )
    lines = read_text(path, MAX_VOCABULARY_BYTES).rstrip("\n").split("\n")
    vocab = {token: id for id, token in enumerate(lines)}
    unknown = config.unk_token or "[UNK]"
    if unknown not in vocab:
        raise FileError(f"{path}: has no {unknown} line, which WordPiece needs; check that it is the right file")
    spec = bert_spec(
        str(path),
        vocab,
        unknown,
        lowercase=config.do_lower_case is not False,
        strip_accents=config.strip_accents,
        split_chinese=config.tokenize_chinese_chars is not False,
    )
    return Vocabulary(spec, tokenizer_class=row, notes=notes)


def bert_spec(
    file: str,
    vocab: dict[str, int],
    unknown: str,
    *,
    lowercase: bool,
    strip_accents: bool | None,
    split_chinese: bool = True,
    **components: Any,
) -> Spec:
    """BERT's pipeline on a vocabulary. With `strip_accents` None, accents go where the text is put in lower case."""
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": _LONGEST_WORD,
        "vocab": vocab,
    }
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": split_chinese,
        "strip_accents": strip_accents,
        "lowercase": lowercase,
    }
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    splitter = {"type": "BertPreTokenizer"}
    return spec_of(file, model, normalizer=normalizer, pre_tokenizer=splitter, decoder=decoder, **components)
