"""BERT's vocabulary. llama.cpp marks the start of a word with ▁, where BERT marks the rest of one with ##."""

from dataclasses import replace

from hfload.base.formats.contents import Vocabulary
from hfload.base.formats.gguf.tokens import TokenList
from hfload.base.formats.wordpiece import bert_spec
from hfload.base.frame import plain_frame
from hfload.base.spelling import SPACE_MARK
from hfload.base.tokenizers import describe
from hfload.sources.gguf import PREFIX, TOKENS_KEY


def build(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """A vocabulary in BERT's own spelling, with [CLS] and [SEP] around every text."""
    header = tokens.header
    added = {token.content for token in tokens.added}
    texts = [text if text in added else _as_bert_spells(text) for text in tokens.texts]
    named = dict(tokens.named_ids)
    for edge, name in (("bos_token", "cls_token"), ("eos_token", "sep_token")):  # llama.cpp's names for them
        if edge in named:
            id = named.pop(edge)
            if name == "cls_token" or PREFIX + "seperator_token_id" not in header:
                named[name] = id
    for name in ("unk_token", "cls_token", "sep_token"):
        if name not in named:
            raise header.wrong(TOKENS_KEY, f"has no {name}, which WordPiece needs")

    lowercase = tokens.flag("normalizer.lowercase", True)
    spec = bert_spec(
        header.where,
        {text: id for id, text in enumerate(texts)},
        texts[named["unk_token"]],
        lowercase=lowercase,
        strip_accents=tokens.flag("normalizer.strip_accents", lowercase),
        added_tokens=[describe(token) for token in tokens.added],
    )
    separator = (named["sep_token"],)
    frame = replace(plain_frame((named["cls_token"],), separator), middle=separator, middle_types=(0,))
    return Vocabulary(spec, frame=frame, named_tokens={name: texts[id] for name, id in named.items()})


def _as_bert_spells(text: str) -> str:
    """▁play is play, and ing is ##ing. The converter leaves a name in brackets, such as [unused0], as it is."""
    if text.startswith(SPACE_MARK) and text != SPACE_MARK:
        return text.removeprefix(SPACE_MARK)
    if text.startswith("[") and text.endswith("]"):
        return text
    return "##" + text
