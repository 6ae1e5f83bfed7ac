"""The smallest set of operators or modules that must run in float32, or on the CPU, to match the bench."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    from probe_core.fix.file import Fix
    from probe_core.folders import StrPath
    from probe_core.job import Job


def fix(job: StrPath | Mapping[str, Any] | Job, out: StrPath, *, by: str = "ops") -> Fix:
    """Search for a job's fix, and write it to `out`/fix.json. `by` is `ops` or `modules`."""
    from probe_core.fix.search import SearchOptions, search
    from probe_core.job import as_job
    from probe_core.settings import validate

    return search(as_job(job), out, validate(SearchOptions, {"by": by}))


def apply_fix(file: StrPath) -> None:
    """From here on, this process runs the calls that a fix file names in float32, or on the CPU."""
    from probe_core.capture.boot import ADAPTERS
    from probe_core.capture.plan import Plan
    from probe_core.capture.selection import Filter
    from probe_core.capture.session import Session
    from probe_core.fix.file import read_fix
    from probe_core.fix.unmatched import UnmatchedPatternReporter

    found = read_fix(file)
    if rewriters := found.rewriters():
        session = Session(Plan(rewriters=rewriters), ADAPTERS[found.framework])
        session.rewriters.insert(0, UnmatchedPatternReporter(session, Filter(ops=found.ops, modules=found.modules)))
        session.open()
