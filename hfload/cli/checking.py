"""`hfload check`."""

import argparse
from dataclasses import asdict

from hfload.checking.results import FAULT, WARNING, Finding
from hfload.cli.arguments import load_options
from hfload.cli.output import Output, counted

_SOUND = 0  # the exit statuses
_UNSOUND = 1
_STYLES = {FAULT: "bold red", WARNING: "bold yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit with 1 on a warning too")


def run(options: argparse.Namespace, output: Output) -> int:
    """Print the findings, worst first, and then a verdict."""
    from hfload.checking.check import check  # here, so that the other commands start without it

    findings = check(options.model, **load_options(options))
    failing = [finding for finding in findings if finding.severity == FAULT or options.strict]
    if options.json:
        output.json({"model": options.model, "ok": not failing, "findings": [asdict(each) for each in findings]})
    else:
        for finding in findings:
            _print(finding, output)
        output.verdict(f"{options.model}: {_totals(findings)}", is_good=not findings)
    return _UNSOUND if failing else _SOUND


def _print(finding: Finding, output: Output) -> None:
    place = f"{finding.file} " if finding.file else ""
    lines = [("", output.with_flags(finding.problem)), ("fix:", output.with_flags(finding.remedy))]
    output.entry(f"{finding.severity}:", _STYLES[finding.severity], f"{place}({finding.kind})", lines)


def _totals(findings: list[Finding]) -> str:
    severities = [finding.severity for finding in findings]
    totals = [counted(severities.count(severity), severity) for severity in _STYLES if severity in severities]
    return ", ".join(totals) or "nothing wrong found"
