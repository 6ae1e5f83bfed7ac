"""The tasks that start processes. They may run on any machine of a cluster."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from probe_core.findings import Outcome
from probe_core.job.model import CheckName, SideName
from probe_core.pipeline import stages, verdict
from probe_core.pipeline.alignment import ComparedDump
from probe_core.pipeline.run import Run
from probe_core.progress import say
from probe_core.report.result import Result
from probe_core.shapes.records import Share


def _machine_failed(task: object, task_run: object, state: State[Any]) -> bool:
    return stages.is_transient(state.message)


# Prefect's cache would hand back the paths of deleted files; a run resumes from its folder instead.
stage = task(cache_policy=NO_CACHE, persist_result=False, retry_condition_fn=_machine_failed, retry_delay_seconds=2)


@stage
def dump(run: Run, side: SideName) -> Outcome:
    return stages.perform(stages.dump, run, side)


@stage
def dump_aligned(run: Run, side: SideName, request: ComparedDump, dumped: Outcome) -> Outcome:
    return stages.perform(stages.dump_aligned, run, side, request, dumped)


@stage
def check(run: Run, name: CheckName, dumped: verdict.Dumped) -> Outcome:
    say(f"{run.job.name}: running {name}")
    return verdict.judge(run, name, dumped)


@stage
def search_shapes(run: Run, index: int, count: int) -> Share:
    say(f"{run.job.name}: running shapes" + f", part {index + 1} of {count}" * (count > 1))
    return stages.perform(stages.search_shapes, run, index, count)


@stage
def merge_shapes(run: Run, searched: list[Share | BaseException]) -> Outcome:
    return verdict.merge_shapes(run, searched)


@stage
def write_reproducers(run: Run, result: Result) -> Result:
    say(f"{run.job.name}: writing reproducers")
    return verdict.with_reproducers(run, result)
