"""Read a graph that holds a whole SentencePiece model, as the converter writes for a tokenizer that is not "fast".

The converter has already numbered the model's pieces as the tokenizer class does, and appended the added tokens.
"""

from hfload.base.formats import protobuf
from hfload.base.formats.contents import PieceModel, Vocabulary
from hfload.base.formats.openvino.detokenizer import read_layout, skipped_ids
from hfload.base.formats.openvino.framing import frame_ids
from hfload.base.formats.openvino.graph import Graph, Layer
from hfload.base.formats.openvino.models import tokens_with_ids
from hfload.base.formats.openvino.route import Route, ids_output
from hfload.base.formats.openvino.steps import TextSteps, read_steps
from hfload.base.formats.openvino.tokens import looks_special, mark_special
from hfload.base.frame import Frame, plain_frame
from hfload.config import AddedToken, Config
from hfload.errors import show

_PLAIN_INPUTS = 2  # the model and the text
_INPUTS_WITH_TOKENS = 6  # and the added tokens with their ids

# Field numbers in sentencepiece_model.proto: of a piece, and of the trainer's settings.
_TEXT = 1
_BOS_PIECE = 46
_EOS_PIECE = 47


def read_pieces(graph: Graph, route: Route, config: Config) -> Vocabulary:
    """The vocabulary of a graph whose model is a SentencepieceTokenizer layer."""
    model = graph.data(route.model, 0)
    layout = read_layout(graph, model)
    texts = _texts(graph, layout)
    frame = _frame(graph, route.model, layout, texts)
    special_ids = {
        *layout.ids_of(protobuf.CONTROL, protobuf.UNKNOWN),
        *skipped_ids(graph.xml_path.parent, len(texts)),
        *frame_ids(graph, frame, len(texts)),
    }
    added_ids = special_ids | _cut_out_ids(graph, route.model, layout, texts)
    added = [AddedToken(texts[id], id) for id in sorted(added_ids)]
    marked = mark_special(added, dict.fromkeys(special_ids, True), config)

    model = _with_control_pieces(model, layout, [token.id for token in marked.tokens if token.special])
    legacy = None
    if _prefixes_first_only(graph, route):
        model = protobuf.with_dummy_prefix(model, True)
        legacy = False
    contents = PieceModel(str(graph.bin_path), model, tuple(marked.tokens), legacy)
    return Vocabulary(contents, frame=frame, notes=marked.notes)


def _texts(graph: Graph, layout: protobuf.ModelLayout) -> list[str]:
    """Each piece's text, by id."""
    texts = []
    for id, record in enumerate(layout.pieces):
        try:
            number, text = next(protobuf.fields(record))
        except (ValueError, StopIteration):
            raise graph.mismatched(f"piece {id} of its SentencePiece model is not whole") from None
        if number != _TEXT or not isinstance(text, bytes) or not text:
            raise graph.mismatched(f"piece {id} of its SentencePiece model has no text")
        texts.append(graph.decoded(text))
    return texts


def _cut_out_ids(graph: Graph, layer: Layer, layout: protobuf.ModelLayout, texts: list[str]) -> set[int]:
    """The ids of the added tokens. A layer that does not list them finds them as user-defined pieces."""
    if len(layer.inputs) == _PLAIN_INPUTS:
        user_defined = {texts[id]: id for id in layout.ids_of(protobuf.USER_DEFINED)}
        return {id for text, id in user_defined.items() if looks_special(text, user_defined)}
    if len(layer.inputs) != _INPUTS_WITH_TOKENS:
        raise graph.unknown(layer, f"has {len(layer.inputs)} inputs")
    listed = tokens_with_ids(graph, layer)
    for text, id in listed.items():
        if not 0 <= id < len(texts) or texts[id].encode() != text:
            raise graph.mismatched(f"the added token {show(text)} is not piece {id} of its SentencePiece model")
    return set(listed.values())


def _frame(graph: Graph, layer: Layer, layout: protobuf.ModelLayout, texts: list[str]) -> Frame:
    """BOS and EOS are settings of the layer. Where it cuts out added tokens, later layers put the prefix in front."""

    def id_of(field: int, default: bytes) -> int:
        text = layout.trainer_spec.get(field, default)
        if not isinstance(text, bytes) or graph.decoded(text) not in texts:
            raise graph.mismatched(f"{layer} adds {show(text)}, which is no piece")
        return texts.index(text.decode())

    prefix = _joined_prefix(graph, layer)
    if layer.is_on("add_bos"):
        prefix += (id_of(_BOS_PIECE, b"<s>"),)
    suffix = (id_of(_EOS_PIECE, b"</s>"),) if layer.is_on("add_eos") else ()
    return plain_frame(prefix, suffix)


def _joined_prefix(graph: Graph, model: Layer) -> tuple[int, ...]:
    """The ids that a Concat layer joins to the model's: Llama 2's BOS, or ChatGLM3's [gMASK] and sop.

    They are a stored array, broadcast to each text of the batch and then flattened. A graph that pads on the left
    works backwards, and stores them backwards too.
    """
    for layer in graph.of_type("Concat"):
        if ids_output(model) not in layer.inputs:
            continue
        flattening = graph.source(layer, 1)
        if flattening.type != "Reshape" or graph.source(flattening, 0).type != "Broadcast":
            raise graph.unknown(layer, "adds ids in an unknown way")
        ids = graph.integers(graph.source(flattening, 0), 0)
        return ids[::-1] if model.is_on("reverse") else ids
    return ()


def _prefixes_first_only(graph: Graph, route: Route) -> bool:
    """Early exports of Mistral v0.3 turn the model's prefix space off, and put one before the whole text instead."""
    if not route.steps:
        return False
    if read_steps(graph, route.steps) != TextSteps(prefix="first"):
        raise graph.unknown(route.steps[0], "changes the text for a SentencePiece model in an unknown way")
    return True


def _with_control_pieces(model: bytes, layout: protobuf.ModelLayout, special_ids: list[int | None]) -> bytes:
    """The model with its special pieces as control pieces, which no text can spell.

    Before 2026 the converter made them user-defined, so that the model itself would find <s> in a text.
    """
    changed = bytearray(model)
    end = 0
    for id in sorted(set(layout.ids_of(protobuf.USER_DEFINED)).intersection(special_ids)):
        end = model.index(layout.pieces[id], end) + len(layout.pieces[id])
        changed[end - 1] = protobuf.CONTROL  # a record's last byte is its type
    return bytes(changed)
