"""`hfload inspect`. It gathers one report, which `--json` prints as it is and the tables are drawn from."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hfload
from hfload.base.formats.detect import NoVocabulary
from hfload.chat.rendering import template_for, templates_of
from hfload.cli import arguments
from hfload.cli.output import Output
from hfload.config.precedence import FAMILY
from hfload.errors import show
from hfload.tokenizer import chats_of

Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--template", metavar="NAME", help="describe this template instead of the default one")


def run(options: argparse.Namespace, output: Output) -> None:
    """Print the report, even without a vocabulary. A missing one gets a note, and a broken one an error at the end."""
    try:
        tokenizer = arguments.load(options.model, options)
    except hfload.FileError as error:
        config = hfload.read_config(options.model, **arguments.config_options(options))
        report = _report(config, None, options.template)
        is_missing = isinstance(error, NoVocabulary)
        if is_missing:
            report["notes"].append(str(error))
        _print(report, options, output)
        if not is_missing:
            raise
    else:
        _print(_report(tokenizer.config, tokenizer, options.template), options, output)


def _report(config: hfload.Config, tokenizer: hfload.Tokenizer | None, template: str | None) -> Json:
    notes: list[str] = list(tokenizer.notes if tokenizer else config.notes)
    template_set = chats_of(tokenizer).templates if tokenizer else templates_of(template_for(config))
    try:
        accepted = asdict(template_set.capabilities(template))
        profiles = {
            "without_tools": template_set.usual_profile(template, has_tools=False).as_json(),
            "with_tools": template_set.usual_profile(template, has_tools=True).as_json(),
        }
    except hfload.TemplateError as error:
        if template:
            raise
        accepted = {}
        profiles = {}
        notes.append(str(error))
    templates = {name: {"file": each.file, "characters": len(each.text)} for name, each in config.templates.items()}
    return {
        "source": config.source,
        "commit": config.commit,
        **_vocabulary(tokenizer),
        "settings": _settings(config, tokenizer),
        "templates": templates,
        "accepts": accepted,
        "profile": profiles,
        "conflicts": _conflicts(config),
        "notes": list(dict.fromkeys(notes)),
    }


def _vocabulary(tokenizer: hfload.Tokenizer | None) -> Json:
    if tokenizer is None:
        return {"engine": None, "vocabulary": None, "vocab_size": None, "stop_ids": []}
    engine = chats_of(tokenizer).engine
    return {
        "engine": engine.name,
        "vocabulary": Path(engine.file).name,
        "vocab_size": tokenizer.vocab_size,
        "stop_ids": [{"id": id, "token": tokenizer.id_to_token(id)} for id in sorted(tokenizer.stop_ids)],
    }


def _settings(config: hfload.Config, tokenizer: hfload.Tokenizer | None) -> Json:
    """Each setting with its file and the values that it overrode. A named token also has its id."""
    settings: Json = {}
    for name, setting in config.settings.items():
        overrode = [{"file": file, "value": value} for file, value in setting.overrode]
        settings[name] = {"value": setting.value, "file": setting.file, "overrode": overrode}
    for name, token in config.named_tokens.items():
        settings[name]["id"] = tokenizer.token_to_id(token) if tokenizer else None
    return settings


def _conflicts(config: hfload.Config) -> list[str]:
    conflicts = []
    for name, setting in config.settings.items():
        if setting.file.startswith(FAMILY):  # it displaces a model's template on purpose
            continue
        for file, value in setting.conflicts:
            winner = _shown(name, setting.value)
            conflicts.append(f"{name}: {winner} in {setting.file}, but {_shown(name, value)} in {file}")
    return conflicts


def _print(report: Json, options: argparse.Namespace, output: Output) -> None:
    if options.json:
        output.json(report)
        return
    facts = {name: report[name] for name in ("source", "commit", "engine", "vocabulary", "vocab_size")}
    facts["stop_ids"] = ", ".join(f"{stop['id']} {stop['token'] or ''}" for stop in report["stop_ids"])
    output.table("Model", [(name, value) for name, value in facts.items() if value])

    settings = [_setting_row(name, setting) for name, setting in report["settings"].items()]
    output.table("Settings", settings, header=("setting", "value", "from", "overrode"))

    templates = [[name, found["file"], found["characters"]] for name, found in report["templates"].items()]
    output.table("Templates", templates, header=("name", "from", "characters"))

    takes = [(name.replace("_", " "), _in_words(value)) for name, value in report["accepts"].items()]
    output.table("The template takes", takes)
    output.table("Conflicts", [[line] for line in report["conflicts"]])
    output.table("Notes", [[line] for line in report["notes"]])


def _setting_row(name: str, setting: Json) -> list[str]:
    value = _shown(name, setting["value"])
    if setting.get("id") is not None:
        value += f" ({setting['id']})"
    losers = []
    for loser in setting["overrode"]:
        lost = "same" if loser["value"] == setting["value"] else _shown(name, loser["value"])
        losers.append(f"{loser['file']} ({lost})")
    return [name, value, setting["file"], ", ".join(losers)]


def _shown(name: str, value: object) -> str:
    """A setting's value, short enough for a cell."""
    if name == "chat_template" and isinstance(value, str):
        return f"{len(value)} characters"
    return show(value)


def _in_words(value: bool | tuple[object, ...]) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return "yes" if value else "no"
