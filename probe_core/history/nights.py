"""Sets a run against the job's earlier ones."""

from collections.abc import Callable, Sequence
from datetime import datetime

from probe_core.history.records import Record
from probe_core.report.aggregate import fault
from probe_core.report.result import Change, Culprit, Night, Result

TREND_NIGHTS = 60


def last_pass(past: Sequence[Record]) -> Record | None:
    return next((record for record in reversed(past) if record.verdict == "pass"), None)


def environment(result: Result) -> dict[str, str]:
    return {
        name if side == "target" else f"{side} {name}": ", ".join(map(str, value))
        if isinstance(value, list)
        else str(value)
        for side, found in result.environments.items()
        for name, value in found.items()
    }


def changes(before: dict[str, str], after: dict[str, str]) -> list[Change]:
    """A side that one of the runs did not get to see has no changes to tell."""

    def of_bench(name: str) -> bool:
        return name.startswith("bench ")

    sides = {*map(of_bench, before)} & {*map(of_bench, after)}
    names = [name for name in before | after if of_bench(name) in sides and before.get(name) != after.get(name)]
    return [Change(name=name, before=before.get(name), after=after.get(name)) for name in names]


def get_unresolved(past: Sequence[Record], starts_new_baseline: bool) -> list[Culprit]:
    """Return the culprits that the next run inherits. A new baseline accepts the differences from the old one."""
    culprits = past[-1].unresolved if past else []
    if not starts_new_baseline:
        return culprits
    culprits = [c.model_copy(update={"checks": [name for name in c.checks if name != "compare"]}) for c in culprits]
    return [culprit for culprit in culprits if culprit.checks]


def classify_culprits(
    result: Result, inherited: Sequence[Culprit], now: datetime, is_verified: Callable[[Culprit], bool]
) -> list[Culprit]:
    """Mark the culprits of `result` as new or known, set `result.fixed`, and return all unresolved culprits.

    An `inherited` culprit that this run did not find is fixed only if `is_verified` holds for it.
    """
    earlier = {fault(culprit): culprit for culprit in inherited}
    present = []
    for culprit in [*result.culprits, *result.waived]:
        known = earlier.get(fault(culprit))
        culprit.status, culprit.since = ("known", known.since) if known else ("new", now)
        skipped_checks = [name for name in known.checks if name not in result.checks] if known else []
        present.append(culprit.model_copy(update={"checks": culprit.checks + skipped_checks}))
    present_faults = {fault(culprit) for culprit in present}
    absent = [culprit for key, culprit in earlier.items() if key not in present_faults]
    result.fixed = [culprit for culprit in absent if is_verified(culprit)]
    return [*present, *(culprit for culprit in absent if culprit not in result.fixed)]


def add_past(result: Result, tonight: Record, past: Sequence[Record]) -> None:
    """The trend, and what changed since the last pass."""
    result.trend = [
        Night(**record.model_dump(exclude={"culprits"}), culprits=[culprit.title for culprit in record.culprits])
        for record in [*past, tonight][-TREND_NIGHTS:]
    ]
    green = last_pass(past)
    result.last_pass = green.time if green else None
    if green and result.verdict != "pass":
        result.changes = changes(green.environment, tonight.environment)
        if green.command_hash != tonight.command_hash:
            result.notes.append("The target's command or env in the job has changed since the last pass.")


def verdict_changed(result: Result) -> bool:
    """A first run counts as a change unless it passes."""
    return result.verdict != (result.trend[-2].verdict if len(result.trend) > 1 else "pass")
