"""Read the vocabulary in a BPE, WordPiece or Unigram layer, as the "model" of a tokenizer.json.

Each of these layers takes the text in its first five inputs, and the list of tokens, by id, in the next three.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from hfload.base.formats.openvino.graph import STRINGS_WIDTH, Graph, Layer
from hfload.base.formats.openvino.route import Route
from hfload.base.pipeline import Step
from hfload.base.spelling import to_byte_level
from hfload.errors import show
from hfload.notes import Note

_TOKENS_INPUT = 5
_NEXT_INPUT = _TOKENS_INPUT + STRINGS_WIDTH  # BPE's merges, WordPiece's unknown id, or Unigram's scores
_ADDED_WIDTH = STRINGS_WIDTH + 1  # added tokens are a list of strings and an array of ids


@dataclass(frozen=True)
class _BpeInputs:
    """What follows the tokens in a BPE layer."""

    paired_merges: bool  # a list of left parts and one of right parts, in place of one list of "left right"
    added_tokens: bool


# Nothing but the number of inputs tells the layouts apart.
_BPE_INPUTS = {
    11: _BpeInputs(paired_merges=False, added_tokens=False),
    14: _BpeInputs(paired_merges=True, added_tokens=False),
    15: _BpeInputs(paired_merges=False, added_tokens=True),
    18: _BpeInputs(paired_merges=True, added_tokens=True),
}


@dataclass(frozen=True)
class StoredTokens:
    """A layer's tokens as they are stored.

    Attributes:
        tokens: By id. An id that the original lacks has an empty token.
        listed: The tokens that a BPE layer lists as added ones, with their ids.
        raw_bytes: The tokens are the bytes that they stand for, so that " the" is not yet "Ġthe".
        byte_level: The original is byte-level. Without `raw_bytes`, a step of the graph spells the text's bytes.
    """

    tokens: list[bytes]
    listed: Mapping[bytes, int]
    raw_bytes: bool
    byte_level: bool


def read_stored_tokens(graph: Graph, route: Route) -> StoredTokens:
    """Read the model's tokens.

    Nothing states that a vocabulary is byte-level. It is if a token is one byte above ASCII, which is no text.
    """
    tokens = graph.strings(route.model, _TOKENS_INPUT)
    spells_bytes = any(step.type == "BytesToChars" for step in route.steps)
    if route.model.type != "BPETokenizer":
        return StoredTokens(tokens, {}, raw_bytes=False, byte_level=spells_bytes)
    raw_bytes = any(len(token) == 1 and not token.isascii() for token in tokens)
    return StoredTokens(tokens, _listed_tokens(graph, route.model), raw_bytes, byte_level=raw_bytes or spells_bytes)


def _bpe_inputs(graph: Graph, layer: Layer) -> _BpeInputs:
    if len(layer.inputs) not in _BPE_INPUTS:
        raise graph.unknown(layer, f"has {len(layer.inputs)} inputs")
    return _BPE_INPUTS[len(layer.inputs)]


def _listed_tokens(graph: Graph, layer: Layer) -> dict[bytes, int]:
    if not _bpe_inputs(graph, layer).added_tokens:
        return {}
    return tokens_with_ids(graph, layer)


def tokens_with_ids(graph: Graph, layer: Layer) -> dict[bytes, int]:
    """The added tokens in the last four inputs of a BPE or SentencePiece layer."""
    position = len(layer.inputs) - _ADDED_WIDTH
    source = graph.source(layer, position)
    if source.type == "BytesToChars":  # the oldest exports respell them on the way; we want them as they were
        texts = graph.strings(source, len(source.inputs) - STRINGS_WIDTH)
    else:
        texts = graph.strings(layer, position)
    ids = graph.integers(layer, position + STRINGS_WIDTH)
    if len(texts) != len(ids):
        raise graph.mismatched(f"{layer} has {len(ids):,} ids for {len(texts):,} added tokens")
    return dict(zip(texts, ids, strict=True))


def read_model(graph: Graph, layer: Layer, stored: StoredTokens, added: Mapping[int, str]) -> Step:
    """The "model" of the tokenizer.json. `added` has the text of each added token, by id.

    Raises:
        FileError: The arrays do not fit each other.
    """
    tokens = []
    for id, token in enumerate(stored.tokens):
        tokens.append(added[id] if id in added else _spelled(graph, stored, token))
    if layer.type == "BPETokenizer":
        return _bpe(graph, layer, stored, tokens, added)
    if layer.type == "WordpieceTokenizer":
        return _wordpiece(graph, layer, tokens)
    return _unigram(graph, layer, tokens)


def _spelled(graph: Graph, stored: StoredTokens, token: bytes) -> str:
    """A stored token, as tokenizer.json writes it."""
    return to_byte_level(token) if stored.raw_bytes else graph.decoded(token)


def _ids_by_token(tokens: list[str]) -> dict[str, int]:
    return {token: id for id, token in enumerate(tokens) if token}


def _bpe(graph: Graph, layer: Layer, stored: StoredTokens, tokens: list[str], added: Mapping[int, str]) -> Step:
    ids = _ids_by_token(tokens)
    merges = []
    for stored_left, stored_right in _stored_merges(graph, layer):
        if not stored_left or not stored_right:
            continue  # the converter empties a token that is not spelled in bytes; no text could reach it
        left = _spelled(graph, stored, stored_left)
        right = _spelled(graph, stored, stored_right)
        if left not in ids or right not in ids or left + right not in ids:
            raise graph.mismatched(f"merging {show(left)} and {show(right)} needs a token that the vocabulary lacks")
        merges.append((left, right))
    return {
        "type": "BPE",
        "unk_token": layer.settings.get("unk_token") or None,
        "end_of_word_suffix": layer.settings.get("end_suffix") or None,
        "fuse_unk": layer.is_on("fuse_unk"),
        "byte_fallback": layer.is_on("byte_fallback"),
        "ignore_merges": _comes_from_ranks(stored, len(merges), added),
        "vocab": ids,
        "merges": merges,
    }


def _stored_merges(graph: Graph, layer: Layer) -> list[tuple[bytes, bytes]]:
    first_list = graph.strings(layer, _NEXT_INPUT)
    if not _bpe_inputs(graph, layer).paired_merges:
        parts = (merge.partition(b" ") for merge in first_list)
        return [(left, right) for left, _, right in parts]
    second_list = graph.strings(layer, _NEXT_INPUT + STRINGS_WIDTH)
    if len(first_list) != len(second_list):
        raise graph.mismatched(f"the merges of {layer} have more parts on one side than on the other")
    return list(zip(first_list, second_list, strict=True))


def _comes_from_ranks(stored: StoredTokens, merge_count: int, added: Mapping[int, str]) -> bool:
    """Whether the original was a rank file, in which a word that is a token stays whole whatever the merges say.

    The graph does not record that rule (`ignore_merges`), but two traces of it remain. Training makes one merge for
    each token, while merges worked out from ranks list every way to make a token: GLM-4.5 has two for each. And when
    the converter reads a rank file itself, it lists the tokens that no merge makes among the added ones.
    """
    if not stored.byte_level:
        return False
    return merge_count > len(stored.tokens) or any(id not in added for id in stored.listed.values())


def _wordpiece(graph: Graph, layer: Layer, tokens: list[str]) -> Step:
    unknown_ids = graph.integers(layer, _NEXT_INPUT)
    if len(unknown_ids) != 1 or not 0 <= unknown_ids[0] < len(tokens):
        raise graph.mismatched(f"the unknown token's id is {show(unknown_ids)}")
    return {
        "type": "WordPiece",
        "unk_token": tokens[unknown_ids[0]],
        "continuing_subword_prefix": layer.settings.get("suffix_indicator", "##"),
        "max_input_chars_per_word": _whole_number(graph, layer, "max_bytes_per_word"),
        "vocab": _ids_by_token(tokens),
    }


def _unigram(graph: Graph, layer: Layer, tokens: list[str]) -> Step:
    scores = graph.floats(layer, _NEXT_INPUT)
    if len(scores) != len(tokens) or not all(map(math.isfinite, scores)):
        raise graph.mismatched(f"{layer} does not have a score for each token")
    return {
        "type": "Unigram",
        "unk_id": _whole_number(graph, layer, "unk_token_id"),
        "byte_fallback": layer.is_on("byte_fallback"),
        "vocab": list(zip(tokens, scores, strict=True)),
    }


def precision_notes(graph: Graph, layer: Layer) -> tuple[Note, ...]:
    """A note if a Unigram model's scores were rounded. T5 then splits "complacency" as "com place ncy"."""
    if layer.type != "UnigramTokenizer" or graph.source(layer, _NEXT_INPUT).type != "Convert":
        return ()
    text = (
        f"{graph.bin_path.name} has its scores in half precision, so a few words get other ids than the original "
        "tokenizer gives them; add the model's tokenizer.json, or save the export with compress_to_fp16=False"
    )
    return (Note("scores_rounded", text),)


def _whole_number(graph: Graph, layer: Layer, setting: str) -> int:
    value = layer.settings.get(setting, "")
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise graph.unknown(layer, f"has the unknown setting {setting}={show(value)}")
    return int(value)
