r"""The added tokens of an export: their texts, ids and matching rules, and which of them are special.

The tokenizer's graph cuts them out of a text with one pattern, in which (?:\s*) marks whitespace that a token swallows:

    (\<unk\>|\<s\>)|(?:\s*)(\<mask\>)

It does not say which are special. That comes from the model's settings, or else from the ids that the detokenizer's
graph skips, or else from how each token is spelled.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hfload.base.formats import protobuf
from hfload.base.formats.openvino.graph import STRINGS_WIDTH, Graph, Layer
from hfload.base.formats.openvino.models import StoredTokens
from hfload.base.formats.openvino.route import Route
from hfload.base.formats.openvino.steps import split_pattern
from hfload.config import AddedToken, Config
from hfload.conventions import MARKER_OPENERS
from hfload.errors import FileError, show
from hfload.notes import Note

_LITERAL = r"(?:\\\W|\\_|[\w▁｜])+"  # the converter escapes every other character
_LITERALS = rf"{_LITERAL}(?:\|{_LITERAL})*"
_SWALLOWS = re.escape(r"(?:\s*)")
_GROUP = re.compile(rf"(?P<lstrip>{_SWALLOWS})?\((?P<literals>{_LITERALS})\)(?P<rstrip>{_SWALLOWS})?(?:\||\Z)")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_TAG = re.compile(r"</?(?P<name>[\w:]{2,})>")  # <think> and </think>, but not <s> and </s>
_SHOWN_TOKENS = 3

_BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_CUSTOMARY_TOKENS = (*_BERT_TOKENS, "<s>", "</s>", "<unk>", "<pad>", "<mask>")  # if added, special without a doubt


class FlaggedTokens(NamedTuple):
    """Added tokens with `special` settled, and a note if that took a guess."""

    tokens: list[AddedToken]
    notes: tuple[Note, ...]


def cuts_out_tokens(graph: Graph, layer: Layer, stored: StoredTokens) -> bool:
    """Whether a step finds added tokens. Until late 2024 that was an ordinary split, whose pattern lists them."""
    if layer.type != "RegexSplit":
        return layer.type == "SpecialTokensSplit"
    pattern = split_pattern(graph, layer)
    if not re.fullmatch(_LITERALS, pattern):
        return False
    return all(text.encode() in stored.listed for text in _literals(pattern))


def find_added_tokens(
    graph: Graph, route: Route, stored: StoredTokens, special_ids: Collection[int], config: Config
) -> dict[int, AddedToken]:
    """The tokens that the graph cuts out of a text, by id. Early exports do not cut out all of `special_ids`.

    Raises:
        FileError: The pattern is no list of tokens, or nothing gives a token's id.
    """
    ids = {token.content.encode(): token.id for token in config.added_tokens if token.id is not None}
    ids.update({token: id for id, token in enumerate(stored.tokens)})
    ids.update(stored.listed)

    found: dict[int, AddedToken] = {}
    for layer in route.steps:
        if not cuts_out_tokens(graph, layer, stored):
            continue
        for token in _tokens_in_pattern(graph, layer):
            id = ids.get(token.content.encode())
            if id is None:  # the converter leaves out the tokens that were added to a WordPiece vocabulary
                raise graph.unknown(layer, f"finds the token {show(token.content)}, for which no file has an id")
            found[id] = replace(token, id=id)
    if route.model.type == "WordpieceTokenizer":
        special_ids = {*special_ids, *(ids[text.encode()] for text in _BERT_TOKENS if text.encode() in ids)}
    for id in special_ids:
        if id not in found and id < len(stored.tokens) and stored.tokens[id]:
            found[id] = AddedToken(graph.decoded(stored.tokens[id]), id)
    return dict(sorted(found.items()))


def _tokens_in_pattern(graph: Graph, layer: Layer) -> list[AddedToken]:
    pattern = split_pattern(graph, layer)
    if layer.type == "RegexSplit":
        return [AddedToken(text) for text in _literals(pattern)]
    tokens = []
    position = 0
    while position < len(pattern):
        group = _GROUP.match(pattern, position)
        if group is None:
            raise graph.unknown(layer, f"has {show(pattern[position:])} where a list of tokens is usual")
        for text in _literals(group["literals"]):
            tokens.append(AddedToken(text, lstrip=bool(group["lstrip"]), rstrip=bool(group["rstrip"])))
        position = group.end()
    return tokens


def _literals(pattern: str) -> list[str]:
    return [_ESCAPED.sub(r"\1", literal) for literal in re.findall(_LITERAL, pattern)]


def mark_special(tokens: Collection[AddedToken], known: Mapping[int, bool], config: Config) -> FlaggedTokens:
    """Settle which tokens are special. `known` has, by id, what the graphs show.

    A token that the settings declare is taken from there whole, since they keep the rules that the graph lost.
    """
    declared = {(token.content, token.id): token for token in config.added_tokens}
    named_texts = {*_CUSTOMARY_TOKENS, *(token.content for token in config.special_tokens)}
    named_ids = {*config.token_ids.values(), *config.eos_token_ids}
    texts = {token.content for token in tokens}
    marked = []
    guessed = []
    for token in tokens:
        if (token.content, token.id) in declared:
            marked.append(declared[token.content, token.id])
        elif token.id is not None and token.id in known:
            marked.append(replace(token, special=known[token.id]))
        elif token.content in named_texts or token.id in named_ids:
            marked.append(replace(token, special=True))
        else:
            marked.append(replace(token, special=looks_special(token.content, texts)))
            guessed.append(marked[-1])
    return FlaggedTokens(marked, (_guess_note(guessed),) if guessed else ())


def looks_special(text: str, others: Collection[str]) -> bool:
    """Guess whether an added token is special: a marker is, unless it is half of a pair of tags.

    Qwen3's <|im_end|> frames a turn. Its <think> and <tool_call> are part of a reply, and decoding must keep them.

    >>> [looks_special(text, ["</think>", "</s>"]) for text in ("<|im_end|>", "<s>", "<think>", "word")]
    [True, True, False, False]
    """
    if tag := _TAG.fullmatch(text):
        twins = {f"<{tag['name']}>", f"</{tag['name']}>"} - {text}
        return twins.isdisjoint(others)
    return len(text) > 1 and text[0] in MARKER_OPENERS


def _guess_note(guessed: list[AddedToken]) -> Note:
    special = [token.content for token in guessed if token.special]
    ordinary = [token.content for token in guessed if not token.special]
    return Note(
        "special_tokens_guessed",
        f"no file says which added tokens are special, so by their spelling {_some(special)} taken as special and "
        f"{_some(ordinary)} taken as ordinary; add the model's tokenizer_config.json to settle it",
    )


def _some(texts: list[str]) -> str:
    """Such as "4 ('<a>', '<b>', '<c>', ...) are"."""
    if not texts:
        return "none is"
    shown = [show(text) for text in texts[:_SHOWN_TOKENS]]
    if len(texts) > _SHOWN_TOKENS:
        shown.append("...")
    return f"{len(texts)} ({', '.join(shown)}) {'is' if len(texts) == 1 else 'are'}"


# --- The ids that openvino_detokenizer.xml and .bin skip ---

_TOKENS_INPUT = 1
_SKIPPED_INPUT = _TOKENS_INPUT + STRINGS_WIDTH


def skipped_ids(folder: Path, token_count: int) -> frozenset[int]:
    """The ids that decoding leaves out. There are none without a detokenizer, or if it was made to keep them all.

    Raises:
        FileError: One of its two files is missing or damaged, or its vocabulary has other than `token_count` tokens.
    """
    path = folder / "openvino_detokenizer.xml"
    if not path.exists() and not path.with_suffix(".bin").exists():
        return frozenset()
    graph = Graph(path)
    for layer in graph.of_type("VocabDecoder"):
        _require_same_vocabulary(graph, len(graph.strings(layer, _TOKENS_INPUT)), token_count)
        return _skipped_by_decoder(graph, layer)
    for layer in graph.of_type("SentencepieceDetokenizer", "SentencepieceStreamDetokenizer"):
        layout = read_layout(graph, graph.data(layer, 0))
        _require_same_vocabulary(graph, len(layout.pieces), token_count)
        return frozenset(layout.ids_of(protobuf.CONTROL))
    raise FileError(f"{path}: has no layer that turns ids into text; check that it is the right file, or remove it")


def read_layout(graph: Graph, model: bytes) -> protobuf.ModelLayout:
    """Take apart a SentencePiece model that one of the graph's arrays holds."""
    try:
        return protobuf.read_model(model)
    except ValueError as error:
        raise graph.mismatched(f"its SentencePiece model is not whole: {error}") from None


def _require_same_vocabulary(graph: Graph, own_count: int, token_count: int) -> None:
    if own_count != token_count:
        raise FileError(
            f"{graph.bin_path}: has {own_count:,} tokens where the tokenizer has {token_count:,}, so it comes from "
            "another export; take all four files from one export, or remove the detokenizer's two"
        )


def _skipped_by_decoder(graph: Graph, layer: Layer) -> frozenset[int]:
    """Exports of 2024 list the ids in a setting, and later ones in an input."""
    listed = layer.settings.get("skip_tokens", "")
    if not re.fullmatch(r"(?:[0-9]{1,9}(?:, ?|\Z))*", listed):
        raise graph.damaged(f"{layer} has skip_tokens={show(listed)}")
    ids = {int(number) for number in re.findall(r"[0-9]+", listed)}
    if len(layer.inputs) > _SKIPPED_INPUT:
        source = graph.source(layer, _SKIPPED_INPUT)
        if source.type == "Slice":  # the switch by which skipping can be turned off; the whole list feeds it
            ids.update(graph.integers(source, 0))
        else:
            ids.update(graph.integers(layer, _SKIPPED_INPUT))
    if min(ids, default=0) < 0:
        raise graph.mismatched(f"{layer} skips the id {min(ids)}")
    return frozenset(ids)
