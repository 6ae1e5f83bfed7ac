"""Decides whether a run verified the call at which an earlier run found a culprit."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from probe_core.report.result import Culprit, Result
from probe_core.store.records import OPERATORS

_DUMP_CHECKS = {"replay", "compare", "nonfinite"}  # each of them traces NaN and Inf values through the dump


def is_verified(culprit: Culprit, result: Result, output_directory: Path, dump: Path | None) -> bool:
    """Return whether a complete check that had found `culprit` passed its operator in its module, step and rank."""
    complete = {name for name, check in result.checks.items() if not check.problems}
    found_by = set(culprit.checks)
    if culprit.cause in ("nonfinite", "received") and found_by & _DUMP_CHECKS:
        if not (dump and complete & _DUMP_CHECKS and _is_finite(culprit, dump)):
            return False
        if culprit.cause == "nonfinite" or found_by != {"compare"}:
            return True
    return any(_has_passing_call(culprit, check, output_directory) for check in complete & found_by)


def _has_passing_call(culprit: Culprit, check: str, output_directory: Path) -> bool:
    table = output_directory / f"{check}.parquet"
    if not table.exists():
        return False
    columns = pq.read_schema(table).names
    location = [(name, "=", getattr(culprit, name)) for name in ("module", "step", "rank", "phase") if name in columns]
    selected = [name for name in ("op", "kind", "role", "verdict") if name in columns]
    rows = pq.read_table(table, columns=selected, filters=location).to_pylist()
    if check == "compare":
        verdicts = {row["verdict"] for row in rows if _is_compared_at(culprit, row)}
        return "pass" in verdicts and verdicts.isdisjoint({"fail", "inherited"})
    verdicts = {row["verdict"] for row in rows if row.get("op") == culprit.op}
    if check == "replay":  # one row for each call, so an unchecked row may be the culprit's own
        return verdicts == {"pass"}
    return bool(verdicts - {"unchecked"}) and "fail" not in verdicts


def _is_compared_at(culprit: Culprit, row: dict[str, Any]) -> bool:
    """Return whether `row` of compare.parquet holds a tensor in which the culprit's difference would appear."""
    if culprit.cause == "weight":
        return bool(row["kind"] == "weights")
    if row["kind"] in OPERATORS:
        return bool(row["op"] == culprit.op and row["role"] != "input")
    # The correction of a `program` culprit may remove its operator, which leaves the module's results as the evidence.
    return (culprit.op is None or culprit.cause == "program") and row["kind"] not in ("weights", "module_input")


def _is_finite(culprit: Culprit, dump: Path) -> bool:
    """Return whether `dump` has the culprit's call, with results that hold no NaN and no Inf."""
    from probe_core.store.formats import open_any

    source, key = open_any(dump), (culprit.step, culprit.rank)
    step = source.open(key, []) if key in source.openers else None
    statistics = [
        tensor.value.statistics
        for call in (step.calls if step else ())
        if (call.module, call.phase) == (culprit.module, culprit.phase)
        and (call.op == culprit.op if culprit.op else call.kind not in OPERATORS)
        for tensor in call.results
        if tensor.value and tensor.value.statistics
    ]
    return bool(statistics) and not any(found.nan or found.posinf or found.neginf for found in statistics)
