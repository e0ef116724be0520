"""vocab.txt, with the pipeline that BERT's tokenizer class gives it."""

from hfload.base.formats.assemble import spec_of
from hfload.base.formats.contents import Vocabulary, VocabularyFile
from hfload.config.classes import class_of
from hfload.errors import FileError
from hfload.sources.reading import MAX_VOCABULARY_BYTES, read_text

_LONGEST_WORD = 100  # characters; BERT writes a longer word as [UNK]
WORDPIECE_DECODER = {"type": "WordPiece", "prefix": "##", "cleanup": True}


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
        "handle_chinese_chars": config.tokenize_chinese_chars is not False,
        "strip_accents": config.strip_accents,
        "lowercase": config.do_lower_case is not False,
    }
    splitter = {"type": "BertPreTokenizer"}
    return Vocabulary(
        spec_of(str(path), model, normalizer=normalizer, pre_tokenizer=splitter, decoder=WORDPIECE_DECODER)
    )
