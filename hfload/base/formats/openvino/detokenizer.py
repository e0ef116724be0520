"""Read from openvino_detokenizer.xml and .bin the one thing that the tokenizer's files lack: which ids are special."""

import re
from pathlib import Path

from hfload.base.formats import protobuf
from hfload.base.formats.openvino.graph import STRINGS_WIDTH, Graph, Layer
from hfload.errors import FileError, show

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
