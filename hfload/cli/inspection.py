"""`hfload inspect`."""

import argparse
from pathlib import Path
from typing import Any

import hfload
from hfload.base.formats.detect import NoVocabulary
from hfload.chat.rendering.selection import TemplateSet
from hfload.chat.request.request import RESERVED
from hfload.cli import arguments
from hfload.cli.output import Output
from hfload.errors import show

_MEDIA = ("image", "audio", "video")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--template", metavar="NAME", help="describe this template instead of the default one")


def run(options: argparse.Namespace, output: Output) -> None:
    """Without a sound vocabulary the settings are still worth seeing."""
    tokenizer, failure = None, None
    try:
        tokenizer = arguments.load(options)
    except hfload.FileError as error:
        failure = error
    report = _report(tokenizer, options)
    if isinstance(failure, NoVocabulary):
        report["notes"].append(str(failure))
    if options.json:
        output.json(report)
    else:
        _show(report, output)
    if failure and not isinstance(failure, NoVocabulary):
        raise failure


def _show(report: dict[str, Any], output: Output) -> None:
    facts = {name: report[name] for name in ("source", "commit", "engine", "vocabulary", "vocab_size")}
    facts["stop_ids"] = ", ".join(f"{stop['id']} {stop['token'] or ''}" for stop in report["stop_ids"])
    output.table("Model", ("", ""), [(name, value) for name, value in facts.items() if value])
    output.table(
        "Settings",
        ("setting", "value", "from", "overrode"),
        [_setting_row(*item) for item in report["settings"].items()],
    )
    templates = [(name, found["file"], found["characters"]) for name, found in report["templates"].items()]
    output.table("Templates", ("name", "from", "characters"), templates)
    output.table(
        "The template takes",
        ("", ""),
        [(name.replace("_", " "), _words(value)) for name, value in report["accepts"].items()],
    )
    output.table("Conflicts", ("",), [(line,) for line in report["conflicts"]])
    output.table("Notes", ("",), [(line,) for line in report["notes"]])


def _words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return value if isinstance(value, str) else "yes" if value else "no"


def _shown(name: str, value: object) -> str:
    return f"{len(value)} characters" if name == "chat_template" and isinstance(value, str) else show(value)


def _setting_row(name: str, setting: dict[str, Any]) -> tuple[str, ...]:
    value = _shown(name, setting["value"]) + (f" ({setting['id']})" if setting.get("id") is not None else "")
    losers = (
        f"{old['file']} ({'same' if old['value'] == setting['value'] else _shown(name, old['value'])})"
        for old in setting["overrode"]
    )
    return name, value, setting["file"], ", ".join(losers)


def _report(tokenizer: hfload.Tokenizer | None, options: argparse.Namespace) -> dict[str, Any]:
    config = tokenizer.config if tokenizer else hfload.read_config(options.model, **arguments.config_options(options))
    notes = list((tokenizer or config).notes)
    settings = {
        name: {
            "value": setting.value,
            "file": setting.file,
            "overrode": [{"file": file, "value": value} for file, value in setting.overrode],
        }
        for name, setting in config.settings.items()
    }
    for name, token in config.named_tokens.items():
        settings[name]["id"] = tokenizer and tokenizer.token_to_id(token)
    accepts = {}
    try:
        accepts = _accepts(TemplateSet(config.templates, config.named_tokens), options.template)
    except hfload.TemplateError as error:
        if options.template:
            raise
        notes.append(str(error))
    return {
        "source": config.source,
        "commit": config.commit,
        "engine": tokenizer and tokenizer._engine.name,
        "vocabulary": tokenizer and Path(tokenizer._engine.file).name,
        "vocab_size": tokenizer and tokenizer.vocab_size,
        "stop_ids": [{"id": id, "token": tokenizer.id_to_token(id)} for id in sorted(tokenizer.stop_ids)]
        if tokenizer
        else [],
        "settings": settings,
        "templates": {
            name: {"file": source.file, "characters": len(source.text)} for name, source in config.templates.items()
        },
        "accepts": accepts,
        "conflicts": [
            f"{name}: {_shown(name, setting.value)} in {setting.file}, but {_shown(name, value)} in {file}"
            for name, setting in config.settings.items()
            for file, value in setting.conflicts
        ],
        "notes": list(dict.fromkeys(notes)),
    }


def _accepts(templates: TemplateSet, name: str | None) -> dict[str, Any]:
    probe = templates.renderer_for(name or templates.default[0]).probe
    tools = templates.renderer_for(name or templates.for_tools, tools=True).probe
    probe = probe if probe.form("user") else tools  # some fail without tools
    media = [kind for kind in _MEDIA if probe.placeholders("user", kind) or probe.placeholders("user", f"{kind}_url")]
    return {
        "system_role": probe.form("system") is not None,
        "developer_role": probe.knows_developer,
        "tools": tools.takes_tools,
        "tool_calls": tools.call_form is not None,
        "parallel_calls": tools.takes_parallel_calls,
        "tool_results": tools.form("tool") is not None,
        "parts": ["text"] * probe.takes_parts("user") + media,
        "reasoning": bool(probe.reasoning_field or tools.reasoning_field),
        "documents": "documents" in probe.program.names,
        "variables": sorted(probe.program.inputs - {*RESERVED, "strftime_now", *templates.special_tokens}),
    }
