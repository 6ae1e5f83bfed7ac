"""Finds a fix: first a remedy that helps when every call gets it, then the fewest calls that need it."""

import bisect
import contextlib
import functools
import glob
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from probe_core import folders
from probe_core.errors import UsageError
from probe_core.fix.distances import Distances
from probe_core.fix.file import FILE, Fix
from probe_core.fix.runs import COLUMNS, Runs, starter
from probe_core.free_benchmark.options import Remedy
from probe_core.history.baselines import reserve_baseline
from probe_core.history.records import Record
from probe_core.job import Job
from probe_core.numerics.dtypes import epsilon
from probe_core.rows import row_writer

Unit = Literal["ops", "modules"]
REMEDIES: dict[Remedy, str] = {"float32": "in float32", "cpu": "on the CPU", "float64": "in float64 on the CPU"}


class SearchOptions(BaseModel):
    by: Unit = "ops"


def smallest(candidates: Sequence[str], enough: Callable[[frozenset[str]], bool]) -> list[str]:
    """A subset that is enough, and from which nothing can be left out. All candidates together must be enough.

    Each member costs one binary search, for the shortest prefix that is enough. Earlier candidates are preferred.
    """
    needed: list[str] = []
    while candidates and not (needed and enough(frozenset(needed))):
        shorter = [frozenset([*needed, *candidates[:length]]) for length in range(1, len(candidates))]
        *candidates, last = candidates[: bisect.bisect_left(shorter, True, key=enough) + 1]
        needed.insert(0, last)
    return needed


def search(job: Job, out: folders.StrPath, options: SearchOptions) -> Fix:
    if not job.target.command:
        raise UsageError("probe fix needs a target with a command")
    with reserve_baseline(job, uuid.uuid4().hex) as baseline:
        bench = _get_stored_bench(job, baseline)
        with (
            folders.claim(out, "fix") as output_directory,
            _create_scratch_directory(output_directory) as scratch,
            row_writer(output_directory, "fix", COLUMNS) as add_row,
        ):
            fix = find(Runs(job, bench, scratch, starter(job, output_directory), add_row), options.by)
            folders.write_whole(output_directory / FILE, fix.model_dump_json(indent=1).encode())
    return fix


@contextlib.contextmanager
def _create_scratch_directory(output_directory: Path) -> Iterator[Path]:
    """The dumps may not fit into /tmp. The name is fixed, so that a rerun removes the dumps of a killed search."""
    scratch = output_directory / ".probe-scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _get_stored_bench(job: Job, baseline: Record | None) -> Path | None:
    if not job.bench:
        raise UsageError("probe fix needs a job with a bench")
    if not job.bench.baseline:
        return job.bench.dump and folders.existing(job.path(job.bench.dump))
    if not baseline or not baseline.dump:
        raise UsageError(f"{job.name} has no passing run yet that could be its bench")
    return folders.existing(baseline.dump)


def find(runs: Runs, by: Unit) -> Fix:
    unfixed = closest = runs.unfixed

    def ending(status: str, why: str, **fields: object) -> Fix:
        fields["repeatable_ops"] = runs.job.free_benchmark.repeatable_ops
        return Fix.model_validate(
            {"status": status, "why": why, "runs": runs.count, "framework": runs.manifest.framework, **fields}
        )

    for remedy, how in REMEDIES.items():
        if not unfixed.worst or not (candidates := _candidates(runs, remedy, by)):
            continue
        measure = functools.cache(functools.partial(_measure, runs, remedy, by))
        best = measure(frozenset(candidates))
        closest = min(closest, best, key=lambda found: found.worst)
        if best.may_be_rounding and not unfixed.is_near(best):
            chosen = smallest(candidates, functools.partial(_is_enough, measure, best))
            names = ", ".join(name or "the whole model" for name in chosen)
            after = measure(frozenset(chosen)).worst
            why = f"With {names} {how}, the worst tensor's error falls from {unfixed.worst:.2g} to {after:.2g}."
            return ending("found", why, remedy=remedy, **{by: sorted(chosen)})
    distance = f"The worst tensor is {unfixed.worst:.2g} of its norm from the bench's"
    if unfixed.may_be_rounding:
        return ending("not_needed", f"{distance}. Rounding may explain that, and no remedy brings it much closer.")
    why = f"{distance}, and no remedy brings it below {closest.worst:.2g}."
    return ending("not_found", f"{why} `probe run` tells whether the two differ in weights, data or arguments.")


def _measure(runs: Runs, remedy: Remedy, by: Unit, chosen: frozenset[str]) -> Distances:
    return runs.measure(Fix.model_validate({by: sorted(chosen), "remedy": remedy}))


def _is_enough(measure: Callable[[frozenset[str]], Distances], best: Distances, chosen: frozenset[str]) -> bool:
    return measure(chosen).is_near(best)


def _candidates(runs: Runs, remedy: Remedy, by: Unit) -> list[str]:
    """As patterns. A module contains those below it, so the deepest come first."""
    if remedy == "cpu" and set(runs.manifest.environment.get("devices", ())) <= {"cpu"}:
        return []
    calls = [call for call in runs.calls if remedy != "float32" or epsilon(call[2]) > epsilon("float32")]
    names = {glob.escape(op if by == "ops" else module) for op, module, _ in calls}
    return sorted(names, key=lambda name: (-name.count(".") - bool(name), name))
