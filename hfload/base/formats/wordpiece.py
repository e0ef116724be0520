"""vocab.txt, with the pipeline that BERT's tokenizer class gives it."""

from typing import Any

from hfload.base.formats.assemble import spec_of
from hfload.base.formats.contents import Spec, Vocabulary, VocabularyFile
from hfload.config.classes import class_of
from hfload.errors import FileError
from hfload.sources.reading import MAX_VOCABULARY_BYTES, read_text

_LONGEST_WORD = 100  # characters; BERT writes a longer word as [UNK]


def read(file: VocabularyFile) -> Vocabulary:
    """A vocab.txt, which has one token to a line, as a model's vocabulary."""
    path = file.path
    config = file.config
    if config.tokenizer_class and class_of(config.tokenizer_class, None).pipeline != "bert":
        raise FileError(f"{path}: {config.tokenizer_class} splits text in its own Python code; add a tokenizer.json")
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
    return Vocabulary(spec)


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
