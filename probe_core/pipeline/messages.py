"""A result as Markdown, as a table and as a notification. Names come from the dump, and stay text."""

import re
from pathlib import Path

from probe_core.report.result import Culprit, Result

MAX_ITEMS = 50
MAX_CHARACTERS = 2000


def _text(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text[:MAX_CHARACTERS].split()))


def _code(text: object) -> str:
    return "`" + " ".join(str(text)[:MAX_CHARACTERS].replace("`", "'").split()) + "`"


def _section(title: str, items: list[str]) -> list[str]:
    more = [f"and {len(items) - MAX_ITEMS:,} more"] if len(items) > MAX_ITEMS else []
    return [f"### {title}", "\n".join(f"- {item}" for item in items[:MAX_ITEMS] + more)] if items else []


def _culprit(culprit: Culprit) -> str:
    place = [culprit.source and _code(culprit.source), culprit.phase, f"step {culprit.step}", culprit.status]
    reproducer = f" Reproducer: {_code(culprit.reproducer)}" if culprit.reproducer else ""
    return f"{_code(culprit.title)} ({', '.join(filter(None, place))}). {_text(culprit.why)}{reproducer}"


def markdown(result: Result, out: Path) -> str:
    checks = result.checks.items()
    parts = [
        f"## {result.verdict.upper()}: {_text(result.name or '')}",
        *_section("Culprits", [*map(_culprit, result.culprits)]),
        *_section("Fixed", [_code(culprit.title) for culprit in result.fixed]),
        *_section("Waived", [f"{_code(w.title)} until {w.until}: {_text(w.reason)}" for w in result.waived]),
        *_section(
            "Changed since the last pass",
            [f"{_code(c.name)}: {_code(c.before or 'unset')} → {_code(c.after or 'unset')}" for c in result.changes],
        ),
        *_section("Checked steps", [f"{step.title}: {_text(step.description)}" for step in result.steps]),
        *_section("Checks", [f"{_code(name)} **{check.verdict}**: {check.counts}" for name, check in checks]),
        *_section("Not finished", [f"{_code(name)}: {_text(p)}" for name, check in checks for p in check.problems]),
        *_section("Not run", [f"{_code(name)}: {_text(reason)}" for name, reason in result.not_run.items()]),
        *_section("Notes", [*map(_text, result.notes)]),
        f"Report: {_code(out / 'report.html')}",
    ]
    return "\n\n".join(parts)


def culprit_table(result: Result) -> list[dict[str, str]]:
    columns = ("op", "module", "source", "phase", "step", "rank", "calls", "status", "why")
    rows = (culprit.model_dump() for culprit in result.culprits[:MAX_ITEMS])
    return [{name: "" if row[name] is None else str(row[name])[:MAX_CHARACTERS] for name in columns} for row in rows]


def notification(result: Result, out: Path) -> tuple[str, str]:
    """A subject and a body, in plain text."""
    before = f" (was {result.trend[-2].verdict})" if len(result.trend) > 1 else ""
    lines = [
        *(f"{culprit.status or 'culprit'}: {culprit.title}. {culprit.why}" for culprit in result.culprits[:5]),
        *(f"fixed: {culprit.title}" for culprit in result.fixed[:5]),
        *(f"changed: {change}" for change in result.changes[:10]),
        *(f"{name}: {p.splitlines()[0]}" for name, check in result.checks.items() for p in check.problems[:1]),
        f"Report: {out / 'report.html'}",
    ]
    return f"{result.name}: {result.verdict}{before}", "\n".join(line[:MAX_CHARACTERS] for line in lines)
