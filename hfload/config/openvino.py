"""The settings in an OpenVINO export's openvino_tokenizer.xml.

The file describes a graph, and ends with what the converter knew about the original tokenizer:

    <net>
        <layers>...</layers>
        <rt_info>
            <eos_token_id value="2" />
            <chat_template value="{% for message in messages %}..." />
        </rt_info>
    </net>

The graph is the vocabulary, and `hfload.base.formats.openvino` reads it.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from hfload.config.fields import ABSENT, Maybe, PartialConfig
from hfload.config.values import JsonObject
from hfload.errors import FileError
from hfload.sources.reading import MAX_DEPTH, REFETCH, read_text

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_XML_BYTES = 16 << 20
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


def read_openvino_tokenizer(path: Path) -> PartialConfig:
    """Read the token ids, chat templates and tokenizer class that the converter recorded.

    Raises:
        FileError: The file is not sound XML, or an id is not a number.
    """
    entries = rt_info(read_xml(path))
    return PartialConfig(
        file=path.name,
        templates=_templates(entries),
        simplified_template=value_of(entries, "simplified_chat_template") or ABSENT,
        tokenizer_class=_class_name(value_of(entries, "original_tokenizer_class")),
        **JsonObject(path, _token_ids(entries)).token_ids(),
    )


def read_xml(path: Path) -> "Element":
    """Parse an XML file into its root element.

    Raises:
        FileError: The file is cut off, invalid, too large or too deep, or it has a DOCTYPE.
    """
    from xml.etree.ElementTree import TreeBuilder
    from xml.parsers import expat

    parser = expat.ParserCreate()
    tree = TreeBuilder()
    depth = 0

    def refusal(problem: str) -> FileError:
        return FileError(f"{path}: line {parser.CurrentLineNumber}: {problem}; export the model again")

    def open_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise refusal(f"is nested more than {MAX_DEPTH} levels deep")
        tree.start(tag, attributes)

    def close_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        tree.end(tag)

    def refuse_doctype(*_: object) -> None:
        raise refusal("has a DOCTYPE, whose entities could expand without limit")

    parser.StartElementHandler = open_element
    parser.EndElementHandler = close_element
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(read_text(path, MAX_XML_BYTES), True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise FileError(f"{path}: line {error.lineno}: invalid or cut-off XML ({problem}); {REFETCH}") from None
    return tree.close()


def rt_info(root: "Element") -> dict[str, "Element"]:
    """The entries of the root's rt_info, by name. A layer's own rt_info says nothing about the tokenizer."""
    return {_name_of(entry): entry for entry in root.findall("rt_info/*")}


def value_of(entries: dict[str, "Element"], name: str) -> str:
    """An entry's text. It is empty for an entry that is missing, or unset like `<bos_token_id />`."""
    if name not in entries:
        return ""
    return entries[name].get("value", "")


def _name_of(entry: "Element") -> str:
    """An entry is written either `<tool_use value="..." />` or `<info name="tool_use" value="..." />`."""
    if entry.tag == "info":
        return entry.get("name", entry.tag)
    return entry.tag


def _templates(entries: dict[str, "Element"]) -> dict[str, str]:
    """A lone template is the entry's value. Named ones, such as Command R's, are the entry's children."""
    templates = {"default": value_of(entries, "chat_template")}
    for child in entries.get("chat_template", ()):
        templates[_name_of(child)] = child.get("value", "")
    return {name: text for name, text in templates.items() if text}


def _class_name(text: str) -> Maybe[str]:
    """The class's own name, which the converter writes as Python prints it: `<class 'a.b.Qwen2TokenizerFast'>`."""
    words: list[str] = re.findall(r"\w+", text)
    return words[-1] if words else ABSENT


def _token_ids(entries: dict[str, "Element"]) -> dict[str, int | str]:
    """The entries such as eos_token_id. One that is no number stays text, so that `JsonObject` can report it."""
    ids: dict[str, int | str] = {}
    for name in entries:
        text = value_of(entries, name)
        if name.endswith("_token_id") and text:
            ids[name] = int(text) if _WHOLE_NUMBER.fullmatch(text) else text
    return ids
