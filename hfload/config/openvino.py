"""The rt_info block of an OpenVINO export's openvino_tokenizer.xml."""

import re
from pathlib import Path

from hfload.config.fields import ABSENT, PartialConfig
from hfload.config.values import Values
from hfload.errors import FileError
from hfload.sources.reading import MAX_DEPTH, REFETCH, read_text

MAX_XML_BYTES = 16 << 20


def read_openvino_tokenizer(path: Path) -> PartialConfig:
    entries = _rt_info(path)
    ids = {
        key: int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text
        for (key, *inner), text in entries.items()
        if key.endswith("_token_id") and not inner and text
    }
    templates = {(*key, "default")[1]: text for key, text in entries.items() if key[0] == "chat_template" and text}
    # Older exports write the class as Python prints it: <class 'a.b.Qwen2TokenizerFast'>.
    class_name = re.findall(r"\w+", entries.get(("original_tokenizer_class",), ""))
    return PartialConfig(
        file=path.name,
        templates=templates,
        simplified_template=entries.get(("simplified_chat_template",)) or ABSENT,
        tokenizer_class=class_name[-1] if class_name else ABSENT,
        **Values(path, ids).token_ids(),
    )


def _rt_info(path: Path) -> dict[tuple[str, ...], str]:
    """The values under the root's rt_info, by their path below it. Layers have rt_info too, which is not ours."""
    from xml.parsers import expat

    parser = expat.ParserCreate()
    entries: dict[tuple[str, ...], str] = {}
    stack: list[str] = []

    def refuse(problem: str) -> None:
        raise FileError(f"{path}: line {parser.CurrentLineNumber}: {problem}; export the model again")

    def start(tag: str, attributes: dict[str, str]) -> None:
        stack.append(attributes.get("name", tag) if tag == "info" else tag)
        if len(stack) > MAX_DEPTH:
            refuse(f"is nested more than {MAX_DEPTH} levels deep")
        if len(stack) > 2 and stack[1] == "rt_info" and "value" in attributes:
            entries[tuple(stack[2:])] = attributes["value"]

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.StartDoctypeDeclHandler = lambda *_: refuse("has a DOCTYPE, whose entities could expand without limit")
    try:
        parser.Parse(read_text(path, MAX_XML_BYTES), True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise FileError(f"{path}: line {error.lineno}: invalid or cut-off XML ({problem}); {REFETCH}") from None
    return entries
