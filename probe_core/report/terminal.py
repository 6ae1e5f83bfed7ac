"""The short summary that a command ends with."""

import re
import sys
import textwrap
from pathlib import Path

from rich.console import Console

from probe_core.report.result import Result

SHOWN = 5
STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold yellow"}


def printable(text: str) -> str:
    """Names come from the dump, and must not steer the terminal, nor fail in one that lacks their letters."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)


def line(text: str = "", style: str | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(printable(text), style=style)


def show(result: Result, out: Path) -> None:
    line(result.verdict.upper() + (f": {result.name}" if result.name else ""), STYLES[result.verdict])
    for culprit in result.culprits[:SHOWN]:
        place = [culprit.source, culprit.phase, f"step {culprit.step}", f"rank {culprit.rank}"]
        line(
            f"  {culprit.title}" + (f" ({culprit.status})" if culprit.status and len(result.trend) > 1 else ""), "bold"
        )
        line(f"    {', '.join(filter(None, place))}; {counted(culprit.calls, 'call')}; by {', '.join(culprit.checks)}")
        line(f"    {culprit.why}")
        if culprit.reproducer:
            line(f"    Reproducer: {out / culprit.reproducer}")
    if len(result.culprits) > SHOWN:
        line(f"  and {counted(len(result.culprits) - SHOWN, 'more culprit')}")
    for culprit in result.fixed[:SHOWN]:
        line(f"  fixed: {culprit.title}", "green")
    for waived in result.waived[:SHOWN]:
        line(f"  waived until {waived.until}: {waived.title} ({waived.reason})")
    for change in result.changes[:SHOWN]:
        line(f"  changed since the last pass: {change}")
    line()
    for step in result.steps[:SHOWN]:
        line(f"  Checked {step.title}: {step.description}")
    if len(result.steps) > SHOWN:
        line(f"  and {counted(len(result.steps) - SHOWN, 'more step')} in the report")
    shown: set[str] = set()
    for name, check in result.checks.items():
        line(f"  {name:<15}{check.verdict:<11}{check.counts}")
        for problem in check.problems[:SHOWN]:
            first, _, output = problem.partition("\n")  # one failing command fails several checks with the same lines
            line(textwrap.indent(first if output in shown else problem.rstrip(), "    "), "yellow")
            shown.add(output)
        for reason, count in list(check.reasons.items())[: SHOWN if check.verdict == "incomplete" else 0]:
            line(f"    {count:,} not checked: {reason}")
    for name, reason in result.not_run.items():
        line(f"  {name:<15}{'not run':<11}{reason}", "dim")
    for note in result.notes[:SHOWN]:
        line(f"  {note}", "dim")
    if len(result.notes) > SHOWN:
        line(f"  and {counted(len(result.notes) - SHOWN, 'more note')} in the report", "dim")
    line(f"\nReport: {out / 'report.html'}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
