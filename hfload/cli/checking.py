"""`hfload check` and `hfload diff`."""

import argparse
from dataclasses import asdict

import hfload
from hfload.checking.results import FAULT, WARNING, Difference, Finding, quoted
from hfload.cli.arguments import load_options
from hfload.cli.output import Output, counted

# --- hfload check ---

_SOUND = 0  # the exit statuses
_UNSOUND = 1
_STYLES = {FAULT: "bold red", WARNING: "bold yellow"}


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit with 1 on a warning too")


def check(options: argparse.Namespace, output: Output) -> int:
    """Print the findings, worst first, and then a verdict."""
    from hfload.checking.check import check as findings_on  # here, so that the other commands start without it

    findings = findings_on(options.model, **load_options(options))
    failing = [finding for finding in findings if finding.severity == FAULT or options.strict]
    if options.json:
        output.json({"model": options.model, "ok": not failing, "findings": [asdict(each) for each in findings]})
    else:
        for finding in findings:
            _print_finding(finding, output)
        output.verdict(f"{options.model}: {_totals(findings)}", is_good=not findings)
    return _UNSOUND if failing else _SOUND


def _print_finding(finding: Finding, output: Output) -> None:
    place = f"{finding.file} " if finding.file else ""
    lines = [("", output.with_flags(finding.problem)), ("fix:", output.with_flags(finding.remedy))]
    output.entry(f"{finding.severity}:", _STYLES[finding.severity], f"{place}({finding.kind})", lines)


def _totals(findings: list[Finding]) -> str:
    severities = [finding.severity for finding in findings]
    totals = [counted(severities.count(severity), severity) for severity in _STYLES if severity in severities]
    return ", ".join(totals) or "nothing wrong found"


# --- hfload diff ---

# The exit statuses, which are those of diff(1).
_SAME = 0
_DIFFERENT = 1
_NOT_COMPARED = 2
_SIDES = ("a", "b")
_HUB_ACCESS = ("token", "cache_dir", "local_files_only", "refresh")  # these hold for both models in any case


def add_diff_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply-to", choices=_SIDES, help="the model that --revision, --gguf-file and the like are for; default: both"
    )


def diff(options: argparse.Namespace, output: Output) -> int:
    """Print the differences, and then a verdict. A model that does not load is an error, and no difference."""
    from hfload.checking.diff import diff as compared  # here, so that the other commands start without it

    tokenizers = []
    errors = {}
    for side in _SIDES:
        try:
            tokenizers.append(_load(side, options))
        except hfload.HfloadError as error:
            errors[side] = str(error)
            output.complain(f"{side.upper()} does not load, so nothing was compared: {error}")
    report = {"a": options.a, "b": options.b, "same": None, "differences": [], "unproved": [], "errors": errors}
    if not errors:
        try:
            differences, unproved = compared(*tokenizers)
        except hfload.HfloadError as error:
            errors["diff"] = str(error)
            output.complain(f"the two cannot be compared: {error}")
    if errors:
        if options.json:
            output.json(report)
        return _NOT_COMPARED

    count = sum(not difference.expected for difference in differences)
    if options.json:
        found = [asdict(each) for each in differences]
        output.json(report | {"same": not count, "differences": found, "unproved": unproved})
    else:
        for difference in differences:
            _print_difference(difference, output)
        output.verdict(_verdict(count, unproved, f"{options.a} (A) and {options.b} (B)"), is_good=not count)
    return _DIFFERENT if count else _SAME


def _verdict(count: int, unproved: list[str], both: str) -> str:
    if count:
        return f"{counted(count, 'difference')} between {both}"
    if unproved:
        parts = ", ".join(unproved)
        return f"{both} agree on every sample, but are not proved the same: they write their {parts} differently"
    return f"no differences found between {both}"


def _load(side: str, options: argparse.Namespace) -> hfload.Tokenizer:
    keywords = load_options(options)
    if options.apply_to not in (None, side):
        keywords = {name: keywords[name] for name in _HUB_ACCESS}
    return hfload.load(getattr(options, side), **keywords)


def _print_difference(difference: Difference, output: Output) -> None:
    lines = [("A", difference.a), ("B", difference.b)]
    example = difference.example  # a chat is named in the summary, and is whole only in the JSON
    if isinstance(example, str):
        lines.insert(0, ("text", quoted(example)))
    elif isinstance(example, int):
        lines.insert(0, ("id", str(example)))
    elif isinstance(example, list):
        lines.insert(0, ("ids", str(example)))
    if difference.expected:
        output.entry("expected:", "bold", difference.summary, lines)
    else:
        output.entry(f"{difference.kind}:", "bold red", difference.summary, lines)
