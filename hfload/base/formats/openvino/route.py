"""Follow a text through a tokenizer's graph, and refuse the graph if it holds anything that we do not know.

    Parameter -> steps on the text -> the model -> truncation, frame and padding -> Result

The tables list every layer and setting that the converter is known to write. To teach hfload a new step, give it a
row in `_STEPS` and translate it in steps.py.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from hfload.base.formats.openvino.graph import Graph, Layer, Port
from hfload.base.frame import Frame, plain_frame
from hfload.config.openvino import value_of
from hfload.errors import FileError, show

_ANY = None
_EITHER = ("true", "false")
_OFF = ("false",)


@dataclass(frozen=True)
class _Known:
    """A kind of layer that takes text: which input has the text's bytes, and the values that each setting may have."""

    text_input: int
    settings: Mapping[str, Collection[str] | None] = field(default_factory=dict)


# These change only how the text is stored. Concat joins the two texts of a pair.
_CARRIERS = {
    "Concat": _Known(text_input=0, settings={"axis": ("0",)}),
    "StringTensorUnpack": _Known(text_input=0, settings={"mode": ("begins_ends",)}),
    "StringTensorPack": _Known(text_input=2, settings={"mode": ("begins_ends",)}),
}
_STEPS = {
    "SpecialTokensSplit": _Known(text_input=4),
    "NormalizeUnicode": _Known(text_input=2, settings={"normalization_form": ("NFC", "NFD", "NFKC", "NFKD")}),
    "CaseFold": _Known(text_input=2, settings={"encoding": ("utf-8",)}),
    "RegexNormalization": _Known(text_input=2, settings={"global_replace": _EITHER}),
    "CharsMapNormalization": _Known(
        text_input=2,
        settings={
            "normalization_form": ("", "identity", "nfc", "nfd", "nfkc", "nfkd"),
            "case_fold": _EITHER,
            "remove_extra_whitespaces": _EITHER,
            "add_dummy_prefix": _OFF,
            "escape_whitespaces": _OFF,
            "nmt": _OFF,
        },
    ),
    # steps.py has the behaviours.
    "RegexSplit": _Known(text_input=4, settings={"behaviour": _ANY, "invert": _EITHER, "max_splits": ("-1",)}),
    "BytesToChars": _Known(text_input=4),
}
_MODELS = {
    "BPETokenizer": _Known(
        text_input=4,
        settings={
            "unk_token": _ANY,
            "fuse_unk": _EITHER,
            "byte_fallback": _EITHER,
            "end_suffix": _ANY,
            "suffix_indicator": ("",),
            "cache_capacity": _ANY,
        },
    ),
    "WordpieceTokenizer": _Known(text_input=4, settings={"suffix_indicator": _ANY, "max_bytes_per_word": _ANY}),
    "UnigramTokenizer": _Known(
        text_input=4,
        settings={"unk_token_id": _ANY, "byte_fallback": _EITHER, "fuse_unk": ("true",), "min_score": _ANY},
    ),
    # Any other nbest_size samples a different split on every call; only then does alpha matter.
    "SentencepieceTokenizer": _Known(
        text_input=1,
        settings={"nbest_size": ("0", "1"), "alpha": _ANY, "add_bos": _EITHER, "add_eos": _EITHER, "reverse": _EITHER},
    ),
}
_TEXT_LAYERS = _CARRIERS | _STEPS | _MODELS

# What the ids may pass through after the model, with the output by which they leave. None of these changes an id.
_ID_CARRIERS = {
    "Truncate": 2,
    "CombineSegments": 2,
    "RaggedToDense": 0,
    "Concat": 0,
    "ScatterNDUpdate": 0,
    "Reverse": 0,
    "Slice": 0,
    "Convert": 0,
    "ShapeOf": None,
    "Result": None,
}
# Arithmetic on lengths and positions, for batches, truncation and padding. hfload does those by its own arguments.
_BOOKKEEPING = (
    *("Parameter", "Const", "ReadValue", "Assign", "Gather", "Range", "Broadcast", "Reshape", "Transpose"),
    *("Add", "Subtract", "Multiply", "Minimum", "Maximum", "ReduceMax", "ReduceSum", "Equal", "Select"),
)


@dataclass(frozen=True)
class Route:
    """The layers that work on a text, in order, and the one that then turns it into ids."""

    steps: tuple[Layer, ...]
    model: Layer


def find_route(graph: Graph) -> Route:
    """Find the way from the graph's input to its ids.

    Raises:
        FileError: The graph is no tokenizer, or has a layer or a setting that the tables lack.
    """
    for layer in graph.layers.values():
        if layer.type not in _TEXT_LAYERS and layer.type not in _ID_CARRIERS and layer.type not in _BOOKKEEPING:
            raise graph.unknown(layer, "is an unknown step")
    models = graph.of_type(*_MODELS)
    if not models:
        raise FileError(f"{graph.xml_path}: has no layer that turns text into ids; check that it is the right file")
    if len(models) > 1:
        raise graph.unknown(models[1], f"is a second vocabulary, beside {models[0]}")
    _require_unchanged_ids(graph, models[0])
    return Route(_steps_before(graph, models[0]), models[0])


def _steps_before(graph: Graph, model: Layer) -> tuple[Layer, ...]:
    """Walk from the model back to the graph's input."""
    passed: list[Layer] = []
    layer = model
    while layer.type != "Parameter":
        if layer in passed:
            raise graph.damaged(f"{layer} feeds itself")
        if layer.type not in _TEXT_LAYERS:
            raise graph.unknown(layer, "changes the text in an unknown way")
        _require_known_settings(graph, layer)
        passed.append(layer)
        layer = graph.source(layer, _TEXT_LAYERS[layer.type].text_input)
    return tuple(layer for layer in reversed(passed) if layer.type in _STEPS)


def _require_known_settings(graph: Graph, layer: Layer) -> None:
    known = _TEXT_LAYERS[layer.type].settings
    for name, value in layer.settings.items():
        allowed = known.get(name, ())
        if allowed is not _ANY and value not in allowed:
            raise graph.unknown(layer, f"has the unknown setting {name}={show(value)}")


def ids_output(model: Layer) -> Port:
    """The output by which the ids leave the model. Its other outputs say which text each id belongs to."""
    if model.type == "SentencepieceTokenizer":
        return Port(model.id, position=1)
    return Port(model.id, position=2)


def _require_unchanged_ids(graph: Graph, model: Layer) -> None:
    """Walk from the model on to the graph's results. An `Add` is harmless on lengths, but not on ids."""
    seen = set()
    pending = [ids_output(model)]
    while pending:
        ids = pending.pop()
        for layer in graph.layers.values():
            if ids not in layer.inputs or layer.id in seen:
                continue
            seen.add(layer.id)
            if layer.type not in _ID_CARRIERS:
                raise graph.unknown(layer, "changes the ids in an unknown way")
            position = _ID_CARRIERS[layer.type]
            if position is not None:
                pending.append(Port(layer.id, position))


# --- What the graph puts around a text ---
# An export made with add_special_tokens=False keeps these ids and only switches them off. They count all the same: in
# hfload that choice, like truncation and padding, belongs to each call.

_TEMPLATES = "processed_post_processor_template"
_FIRST_TEXT = -1
_SECOND_TEXT = -2
_SEGMENT_WIDTH = 3  # inputs of CombineSegments: where the segment begins, where it ends, and its ids


def read_frame(graph: Graph, *, is_wordpiece: bool) -> Frame:
    """The frame of a graph whose model is BPE, WordPiece or Unigram.

    Raises:
        FileError: The graph joins its segments in a way that no frame describes.
    """
    ids = _segment_ids(graph)
    start = ids.index(_FIRST_TEXT)
    frame = plain_frame(tuple(ids[:start]), tuple(ids[start + 1 :]))
    if recorded := value_of(graph.rt_info, _TEMPLATES):
        return _recorded_frame(graph, recorded)
    if _FIRST_TEXT in frame.suffix:
        raise graph.damaged(f"it takes two texts, but has no {_TEMPLATES}")
    if is_wordpiece:  # BERT's pair is [CLS] A [SEP] B [SEP]
        return replace(frame, middle=frame.suffix, middle_types=(0,) * len(frame.suffix))
    return frame


def _segment_ids(graph: Graph) -> list[int]:
    """What the graph joins, with `_FIRST_TEXT` for each text: [101, -1, 102]."""
    layers = graph.of_type("CombineSegments")
    if not layers:
        return [_FIRST_TEXT]
    layer = layers[0]
    if len(layers) > 1:
        raise graph.unknown(layers[1], "frames the text a second time")
    ids: list[int] = []
    for position in range(_SEGMENT_WIDTH - 1, len(layer.inputs), _SEGMENT_WIDTH):
        if graph.source(layer, position).type == "Const":
            ids += graph.integers(layer, position)
        else:
            ids.append(_FIRST_TEXT)
    if _FIRST_TEXT not in ids:
        raise graph.unknown(layer, "leaves the text out")
    return ids


def _recorded_frame(graph: Graph, recorded: str) -> Frame:
    """The frame in rt_info, which exports have since 2025. Only it shows how a pair is written:

    {"single": {"ids": [101, -1, 102], ...}, "pair": {"ids": [101, -1, 102, -2, 102], "type_ids": [0, 0, 0, 1, 1]}}
    """
    try:
        templates = json.loads(recorded)
        single = _whole_numbers(templates["single"]["ids"])
        pair = _whole_numbers(templates["pair"]["ids"])
        types = _whole_numbers(templates["pair"]["type_ids"])
        start = single.index(_FIRST_TEXT)
        middle_start = pair.index(_FIRST_TEXT) + 1
        # For RoBERTa the converter writes both texts as the first.
        second = pair.index(_SECOND_TEXT if _SECOND_TEXT in pair else _FIRST_TEXT, middle_start)
        return Frame(
            prefix=single[:start],
            suffix=single[start + 1 :],
            middle=pair[middle_start:second],
            pair_suffix=pair[second + 1 :],
            second_type=types[second],
            middle_types=types[middle_start:second],
        )
    except (ValueError, TypeError, LookupError, RecursionError):
        raise graph.damaged(f"{_TEMPLATES} is {show(recorded)}") from None


def _whole_numbers(values: object) -> tuple[int, ...]:
    if not isinstance(values, list) or any(type(value) is not int for value in values):
        raise TypeError(values)
    return tuple(values)


def frame_ids(graph: Graph, frame: Frame, token_count: int) -> set[int]:
    """All the ids in a frame.

    Raises:
        FileError: One of them is not in the vocabulary.
    """
    ids = {*frame.prefix, *frame.suffix, *frame.middle, *frame.pair_suffix}
    for id in sorted(ids):
        if not 0 <= id < token_count:
            raise graph.mismatched(f"it frames a text with id {id}, and has {token_count:,} tokens")
    return ids
