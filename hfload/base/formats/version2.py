"""Rewrite the tokenizer.json that tokenizers 1.x saves, version 2.0, as version 1.0, which every library reads.

Version 2.0 keeps the prefix space in a `piece_normalizer` and the byte spelling in the model, where version 1.0 has
both in the pre-tokenizer. It also writes regular expressions and the post-processor in other ways.
"""

import re
from typing import Any

from hfload.base.formats.assemble import BYTES, in_sequence, tokenizer_json
from hfload.base.formats.patterns import PATTERNS
from hfload.base.pipeline import Step, flatten

# What 1.x's own dialect reads otherwise than Oniguruma, which version 1.0 uses: anchors, flags, and {1,3}+.
_DIALECT_MATTERS = re.compile(r"(?<![\\\[])[$^]|\(\?[a-hj-z]|\}\+(?<!\\p\{.\}\+)(?<!\\p\{..\}\+)")
_SPLIT_DEFAULTS = {"behavior": "Isolated", "invert": False}  # 1.x leaves them out for GPT-2's pattern


class NotExpressible(Exception):
    """Version 1.0 has no way to say what the message names."""


def as_version_1(spec: dict[str, Any]) -> dict[str, Any]:
    """The same tokenizer in version 1.0. Raises `NotExpressible`."""
    model = dict(spec["model"])
    on_bytes = bool(model.pop("byte_level", False))
    splitters = flatten(_with_plain_patterns(spec.get("pre_tokenizer")))
    splitters = [_SPLIT_DEFAULTS | step if step["type"] == "Split" else step for step in splitters]
    splitters = _with_piece_normalizer(spec.get("piece_normalizer"), splitters, on_bytes)
    added = [{key: value for key, value in token.items() if key != "control"} for token in spec.get("added_tokens", [])]
    return tokenizer_json(
        model,
        added_tokens=added,
        normalizer=_with_plain_patterns(spec.get("normalizer")),
        pre_tokenizer=in_sequence("pretokenizers", splitters),
        post_processor=_post_processor(spec.get("post_processor"), added),
        decoder=_with_plain_patterns(spec.get("decoder")),
    )


def _with_plain_patterns(value: Any) -> Any:
    """A component in which each {"Regex": {"pattern": ..., "syntax": ...}} is {"Regex": ...}."""
    if isinstance(value, list):
        return [_with_plain_patterns(item) for item in value]
    if not isinstance(value, dict):
        return value
    regex = value.get("Regex")
    if not isinstance(regex, dict):
        return {key: _with_plain_patterns(item) for key, item in value.items()}
    if regex.get("syntax") != "oniguruma" and _DIALECT_MATTERS.search(regex["pattern"]):
        raise NotExpressible(f"the regular expression {regex['pattern']!r}")
    return {"Regex": regex["pattern"]}


def _with_piece_normalizer(piece: Step | None, splitters: list[Step], on_bytes: bool) -> list[Step]:
    """The pre-tokenizer's steps, with those that version 2.0 keeps elsewhere."""
    if piece is None:
        return [*splitters, BYTES] if on_bytes else splitters
    if piece["type"] == "PrefixSpace" and on_bytes:
        is_gpt2 = [step.get("pattern") for step in splitters] == [{"Regex": PATTERNS["gpt2"]}]
        if is_gpt2 or not splitters:  # the byte-level step would put a space before each word that others cut out
            return [BYTES | {"add_prefix_space": True, "use_regex": is_gpt2}]
    if piece["type"] == "Metaspace" and not on_bytes:
        return _with_metaspace(piece, splitters)
    raise NotExpressible(f"a {piece['type']} piece_normalizer with this pre_tokenizer and model")


def _with_metaspace(piece: Step, splitters: list[Step]) -> list[Step]:
    mark = piece["replacement"]
    cut_at_marks = {"type": "Split", "pattern": {"String": mark}, "behavior": "MergedWithNext", "invert": False}
    cuts = splitters[:1] == [cut_at_marks]
    metaspace = {"type": "Metaspace", "replacement": mark, "prepend_scheme": piece["prepend"], "split": cuts}
    steps = [metaspace, *(splitters[1:] if cuts else splitters)]
    if piece.get("whitespace_match", "only_space") == "only_space":
        return steps
    if cuts and piece["prepend"] == "always":  # as T5 has it
        return [{"type": "WhitespaceSplit"}, *steps]
    raise NotExpressible("a Metaspace piece_normalizer that takes any whitespace and does not cut there")


def _post_processor(processor: Step | None, added: list[dict[str, Any]]) -> Step | None:
    """Version 2.0 has ids in the template itself, and version 1.0 has names with a table."""
    if processor is None:
        return None
    if processor["type"] != "TemplateProcessing":
        raise NotExpressible(f"a {processor['type']} post_processor")
    texts = {token["id"]: token["content"] for token in added}
    table = {}
    templates: dict[str, list[Step]] = {"single": [], "pair": []}
    for name, template in templates.items():
        for part in processor[name]:
            type_id = part.get("type_id", 0)
            if "seq" in part:
                template.append({"Sequence": {"id": part["seq"], "type_id": type_id}})
            for id in part.get("ids", ()):
                text = texts.get(id, str(id))
                template.append({"SpecialToken": {"id": text, "type_id": type_id}})
                table[text] = {"id": text, "ids": [id], "tokens": [text]}
    return {"type": "TemplateProcessing", **templates, "special_tokens": table}
