"""OpenVINO's tokenizer: openvino_tokenizer.xml and .bin come in, and a `Vocabulary` for one of our engines goes out.

The pair is a graph that openvino-tokenizers' converter made from a tokenizer.json, a rank file or a SentencePiece
model. Nothing here runs it. `graph.py` opens the files, and `route.py` follows a text through them and refuses what
it does not know. A SentencePiece model is then taken out whole (`pieces.py`). Any other graph is turned back into a
tokenizer.json, from its steps (`steps.py`), its model (`models.py`) and its added tokens (`tokens.py`).
`framing.py` finds what goes around a text, and `detokenizer.py` which ids are special.
"""

from hfload.base.formats.assemble import BYTES, in_sequence, spec_of
from hfload.base.formats.contents import Vocabulary, VocabularyFile
from hfload.base.formats.openvino.detokenizer import skipped_ids
from hfload.base.formats.openvino.framing import frame_ids, read_frame
from hfload.base.formats.openvino.graph import Graph
from hfload.base.formats.openvino.models import precision_notes, read_model, read_stored_tokens
from hfload.base.formats.openvino.pieces import read_pieces
from hfload.base.formats.openvino.route import Route, find_route
from hfload.base.formats.openvino.steps import decoders, read_steps, with_byte_level, with_metaspace
from hfload.base.formats.openvino.tokens import cuts_out_tokens, find_added_tokens, mark_special
from hfload.base.tokenizers import describe
from hfload.config import Config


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
