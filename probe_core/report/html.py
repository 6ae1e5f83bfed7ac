"""report.html: one file that needs no network. It holds the result and the checks' tables, for the browser to draw."""

import base64
import hashlib
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import orjson

from probe_core.report.result import Result

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("text.js", "errormap.js", "summary.js", "rows.js", "chart.js", "tree.js", "table.js", "page.js")


def render(result: Result, out: Path) -> str:
    """`out` holds the checks' tables."""
    script = "\n".join(map(_read, _SCRIPTS))
    paths = {check: out / f"{check}.parquet" for check in result.checks}
    tables = {check: _table(path) for check, path in paths.items() if path.exists()}
    data = orjson.dumps({"result": orjson.Fragment(result.model_dump_json()), "tables": tables})
    return Template(_read("report.html")).substitute(
        title=escape(f"{result.verdict.upper()}: {result.name or 'Precision Probe'}"),
        style=_read("report.css"),
        plain=escape("\n".join(_plain(result))),
        data=data.replace(b"<", rb"\u003c").decode(),  # so no name can end the element that holds it
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
    )


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _table(path: Path) -> dict[str, Any]:
    """A check that was killed leaves a table that cannot be read, and that must not cost the report."""
    import pyarrow as pa

    from probe_core.report.packing import pack

    try:
        return pack(path)
    except (OSError, pa.ArrowException):
        return {"unreadable": True}


def _plain(result: Result) -> list[str]:
    """The answer, for viewers that run no script, as in mail programs and on CI servers."""
    lines = [f"{culprit.title}, {culprit.source or 'no source line'}: {culprit.why}" for culprit in result.culprits]
    lines += [f"Checked {step.title}: {step.description}" for step in result.steps]
    for name, check in result.checks.items():
        lines += [f"{name}: {check.verdict}; {check.counts}", *(f"  {problem}" for problem in check.problems)]
        lines += [f"  {count:,} not checked: {reason}" for reason, count in check.reasons.items()]
    return lines + [f"{name}: not run; {reason}" for name, reason in result.not_run.items()] + result.notes
