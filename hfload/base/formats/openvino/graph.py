"""An OpenVINO graph: layers and edges from an .xml file, and their arrays from the .bin file beside it.

A `Const` layer stands for an array, and says where the .bin file has it:

    <layer id="19" type="Const"><data element_type="i32" shape="482" offset="92" size="1928" /></layer>
    <edge from-layer="19" from-port="0" to-layer="40" to-port="5" />

This module knows nothing of tokenizers.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from hfload.config.openvino import read_xml, rt_info
from hfload.errors import FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, read_bytes

# A list of strings is three inputs: where each string begins, where each ends, and all their bytes.
STRINGS_WIDTH = 3

_INTEGER_CODES = {"i32": "i", "i64": "q"}  # struct's code for each element type
_FLOAT_CODES = {"f16": "e", "f32": "f"}
_OFFSET_BYTES = 4


class Port(NamedTuple):
    """One of a layer's outputs, counted from 0."""

    layer_id: int
    position: int


@dataclass(frozen=True)
class Layer:
    """One operation. `settings` are the attributes of its `<data>` element, and `inputs` say what feeds it."""

    id: int
    type: str
    settings: Mapping[str, str]
    inputs: tuple[Port, ...]

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting) == "true"

    def __str__(self) -> str:
        return f"layer {self.id} ({self.type})"


class Graph:
    """The pair of files. Either one's path opens both.

    Raises:
        FileError: A file is missing or damaged, or the two do not belong together.
    """

    def __init__(self, path: Path) -> None:
        self.xml_path = path.with_suffix(".xml")
        self.bin_path = path.with_suffix(".bin")
        for needed, other in ((self.xml_path, self.bin_path), (self.bin_path, self.xml_path)):
            if not needed.exists() and not needed.is_symlink():
                raise FileError(f"{needed}: is missing, and {other.name} is of no use without it; {REFETCH}")
        root = read_xml(self.xml_path)
        self.rt_info = rt_info(root)
        try:
            self.layers = _read_layers(root)
            self._extents = {layer.id: _extent(layer) for layer in self.of_type("Const")}
        except KeyError as error:
            raise self.damaged(f"an edge or a layer lacks {error}") from None
        except ValueError as error:
            raise self.damaged(str(error)) from None
        self._data = read_bytes(self.bin_path, MAX_VOCABULARY_BYTES)
        self._require_size()

    def _require_size(self) -> None:
        """The arrays fill the .bin file exactly, so its size tells most strangers from the real one."""
        expected = max((extent.stop for extent in self._extents.values()), default=0)
        if len(self._data) != expected:
            cause = "is cut off, or comes" if len(self._data) < expected else "comes"
            raise FileError(
                f"{self.bin_path}: has {len(self._data):,} bytes where {self.xml_path.name} describes {expected:,}, "
                f"so it {cause} from another export; download or copy both files again"
            )

    # --- Errors ---

    def damaged(self, problem: str) -> FileError:
        """The error for an .xml file that is no sound graph."""
        return FileError(f"{self.xml_path}: is a damaged graph ({problem}); {REFETCH}")

    def mismatched(self, problem: str) -> FileError:
        """The error for an array that does not hold what the graph expects."""
        return FileError(
            f"{self.bin_path}: does not fit {self.xml_path.name} ({problem}), so it is damaged or comes from another "
            "export; download or copy both files again"
        )

    def unknown(self, layer: Layer, what: str) -> FileError:
        """The error for a sound graph that hfload cannot follow. `what` continues "layer 7 (RegexSplit) ..."."""
        return FileError(
            f"{self.xml_path}: {layer} {what}, so hfload cannot promise this export's ids; "
            "add the model's tokenizer.json or tokenizer.model to the folder"
        )

    # --- Layers ---

    def of_type(self, *types: str) -> list[Layer]:
        """The layers of these types, in the file's order."""
        return [layer for layer in self.layers.values() if layer.type in types]

    def source(self, layer: Layer, position: int) -> Layer:
        """The layer that feeds one input of `layer`."""
        if not 0 <= position < len(layer.inputs):
            raise self.damaged(f"{layer} has only {len(layer.inputs)} inputs")
        return self.layers[layer.inputs[position].layer_id]

    # --- Arrays. Each method reads what feeds the input of `layer` at `position`. ---

    def data(self, layer: Layer, position: int) -> bytes:
        """An array as it is stored."""
        return self._data[self._extents[self._constant(layer, position).id]]

    def text(self, layer: Layer, position: int) -> str:
        """One string, such as a pattern. The empty string is stored as a single zero byte."""
        data = self.data(layer, position)
        return "" if data == b"\0" else self.decoded(data)

    def decoded(self, data: bytes) -> str:
        """Bytes of an array that must be UTF-8."""
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise self.mismatched(f"{show(data)} is not text") from None

    def integers(self, layer: Layer, position: int) -> tuple[int, ...]:
        return self._numbers(layer, position, _INTEGER_CODES)

    def floats(self, layer: Layer, position: int) -> tuple[float, ...]:
        """Floats, which `save_model` by default stores in half precision, behind a layer that widens them."""
        source = self.source(layer, position)
        if source.type == "Convert":
            return self._numbers(source, 0, _FLOAT_CODES)
        return self._numbers(layer, position, _FLOAT_CODES)

    def strings(self, layer: Layer, position: int) -> list[bytes]:
        """The list of strings in the three inputs from `position` on."""
        source = self.source(layer, position)
        if source.type == "StringTensorUnpack":
            return self._packed_strings(source)
        begins = self.integers(layer, position)
        ends = self.integers(layer, position + 1)
        return self._cut(layer, begins, ends, self.data(layer, position + 2))

    def _packed_strings(self, unpacker: Layer) -> list[bytes]:
        """Exports of 2024 keep a list in one array: a count, that many offsets and one more, then the bytes."""
        data = self.data(unpacker, 0)
        count = int.from_bytes(data[:_OFFSET_BYTES], "little")
        if count == 0:
            return []
        text_start = _OFFSET_BYTES * (count + 2)
        if text_start > len(data):
            raise self.mismatched(f"{unpacker} has no room for {count:,} strings")
        offsets = struct.unpack_from(f"<{count + 1}i", data, _OFFSET_BYTES)
        return self._cut(unpacker, offsets[:-1], offsets[1:], data[text_start:])

    def _cut(self, layer: Layer, begins: tuple[int, ...], ends: tuple[int, ...], data: bytes) -> list[bytes]:
        """Each string starts where the last one ended, and together they use all the bytes."""
        if (0, *ends) != (*begins, len(data)) or list(ends) != sorted(ends):
            raise self.mismatched(f"the strings of {layer} do not follow one another")
        return [data[begin:end] for begin, end in zip(begins, ends, strict=True)]

    def _constant(self, layer: Layer, position: int) -> Layer:
        source = self.source(layer, position)
        if source.type != "Const":
            raise self.unknown(layer, f"takes input {position} from {source} where a stored array is usual")
        return source

    def _numbers(self, layer: Layer, position: int, codes: Mapping[str, str]) -> tuple[Any, ...]:
        constant = self._constant(layer, position)
        element_type = constant.settings.get("element_type", "")
        if element_type not in codes:
            raise self.unknown(layer, f"has element_type={show(element_type)} in input {position}")
        if "0" in constant.settings.get("shape", "").split(","):
            return ()  # an empty array still takes up room in the file
        data = self.data(layer, position)
        count, spare = divmod(len(data), struct.calcsize(f"<{codes[element_type]}"))
        if spare:
            raise self.damaged(f"{constant} has size={len(data)}, which is no whole number of {element_type}")
        return struct.unpack(f"<{count}{codes[element_type]}", data)


def _read_layers(root: Element) -> dict[int, Layer]:
    """The layers by id. Raises KeyError or ValueError where an attribute is missing or wrong."""
    elements = {int(element.attrib["id"]): element for element in root.findall("layers/layer")}

    outputs: dict[tuple[int, int], Port] = {}  # by layer id and port id
    for id, element in elements.items():
        for position, port in enumerate(element.findall("output/port")):
            outputs[id, int(port.attrib["id"])] = Port(id, position)

    feeds: dict[tuple[int, int], Port] = {}  # likewise
    for edge in root.findall("edges/edge"):
        start = int(edge.attrib["from-layer"]), int(edge.attrib["from-port"])
        if start not in outputs:
            raise ValueError(f"an edge starts at port {start[1]} of layer {start[0]}, which does not exist")
        feeds[int(edge.attrib["to-layer"]), int(edge.attrib["to-port"])] = outputs[start]

    layers = {}
    for id, element in elements.items():
        ports = [(id, int(port.attrib["id"])) for port in element.findall("input/port")]
        if not all(port in feeds for port in ports):
            raise ValueError(f"an input of layer {id} has no edge")
        data = element.find("data")
        settings = {} if data is None else data.attrib
        layers[id] = Layer(id, element.attrib["type"], settings, tuple(feeds[port] for port in ports))
    return layers


def _extent(constant: Layer) -> slice:
    """Where the .bin file has a `Const` layer's array."""
    offset = int(constant.settings["offset"])
    size = int(constant.settings["size"])
    if offset < 0 or size < 0:
        raise ValueError(f"{constant} has offset={offset} and size={size}")
    return slice(offset, offset + size)
