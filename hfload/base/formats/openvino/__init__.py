"""OpenVINO's tokenizer: openvino_tokenizer.xml and .bin come in, and a `Vocabulary` for one of our engines goes out.

The pair is a graph that openvino-tokenizers' converter made from a tokenizer.json, a rank file or a SentencePiece
model. Nothing here runs it. `graph.py` opens the files, and `route.py` follows a text through them and refuses what
it does not know. A SentencePiece model is then taken out whole. Any other graph is turned back into a tokenizer.json,
from its steps (`steps.py`), its model (`models.py`) and its added tokens (`tokens.py`).
"""

from hfload.base.formats import protobuf
from hfload.base.formats.assemble import BYTES, in_sequence, spec_of
from hfload.base.formats.contents import PieceModel, Vocabulary, VocabularyFile
from hfload.base.formats.openvino.graph import Graph, Layer
from hfload.base.formats.openvino.models import precision_notes, read_model, read_stored_tokens, tokens_with_ids
from hfload.base.formats.openvino.route import Route, find_route, frame_ids, ids_output, read_frame
from hfload.base.formats.openvino.steps import TextSteps, decoders, read_steps, with_byte_level, with_metaspace
from hfload.base.formats.openvino.tokens import (
    cuts_out_tokens,
    find_added_tokens,
    looks_special,
    mark_special,
    read_layout,
    skipped_ids,
)
from hfload.base.frame import Frame, plain_frame
from hfload.base.tokenizers import describe
from hfload.config import AddedToken, Config
from hfload.errors import show


def read(file: VocabularyFile) -> Vocabulary:
    """Read openvino_tokenizer.bin, with the .xml and any detokenizer beside it.

    Raises:
        FileError: A file is missing, damaged or from another export, or the graph has an unknown step or setting.
    """
    graph = Graph(file.path)
    route = find_route(graph)
    if route.model.type == "SentencepieceTokenizer":
        return read_pieces(graph, route, file.config)
    return _read_pipeline(graph, route, file.config)


def _read_pipeline(graph: Graph, route: Route, config: Config) -> Vocabulary:
    """Turn a graph with a BPE, WordPiece or Unigram layer back into a tokenizer.json."""
    stored = read_stored_tokens(graph, route)
    frame = read_frame(graph, is_wordpiece=route.model.type == "WordpieceTokenizer")
    framing_ids = frame_ids(graph, frame, len(stored.tokens))

    skipped = skipped_ids(graph.xml_path.parent, len(stored.tokens))
    found = find_added_tokens(graph, route, stored, skipped | framing_ids, config)
    is_special = dict.fromkeys(framing_ids, True)
    if skipped:
        is_special |= {id: id in skipped for id in found}
    marked = mark_special(found.values(), is_special, config)

    model = read_model(graph, route.model, stored, {id: token.content for id, token in found.items()})
    steps = read_steps(graph, [layer for layer in route.steps if not cuts_out_tokens(graph, layer, stored)])
    if stored.byte_level:
        decoding = [BYTES]
        steps = with_byte_level(steps)
    elif steps.prefix != "never" and not steps.marks_spaces:
        raise graph.unknown(route.model, "is given a prefix space, but spells spaces neither as bytes nor as ▁")
    else:
        decoding = decoders(steps, model)
        steps = with_metaspace(steps, legacy=_is_legacy(route, config))
    spec = spec_of(
        str(graph.bin_path),
        model,
        added_tokens=[describe(token) for token in marked.tokens],
        normalizer=in_sequence("normalizers", steps.normalizers),
        pre_tokenizer=in_sequence("pretokenizers", steps.splits),
        decoder=in_sequence("decoders", decoding),
    )
    named_tokens = {"unk_token": model["unk_token"]} if model.get("unk_token") else {}
    notes = (*marked.notes, *precision_notes(graph, route.model))
    return Vocabulary(spec, frame=frame, named_tokens=named_tokens, notes=notes)


def _is_legacy(route: Route, config: Config) -> bool:
    """As the settings say. Otherwise a graph can prefix each stretch only if it first cuts out the added tokens."""
    if config.legacy is not None:
        return config.legacy
    return any(layer.type == "SpecialTokensSplit" for layer in route.steps)


# --- A graph that holds a whole SentencePiece model, as the converter writes for a tokenizer that is not "fast" ---
# Its pieces are numbered as the tokenizer class does, and the added tokens are appended.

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
