"""What a graph puts around a text, such as BOS, or BERT's [CLS] and [SEP].

An export made with add_special_tokens=False keeps these ids and only switches them off. They count all the same:
in hfload that choice, like truncation and padding, belongs to each call.
"""

import json
from dataclasses import replace

from hfload.base.formats.openvino.graph import Graph
from hfload.base.frame import Frame, plain_frame
from hfload.config.openvino import value_of
from hfload.errors import show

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
