"""The main flow: one job, from its commands to its verdict."""

from collections.abc import Mapping
from typing import Any

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.futures import PrefectFuture
from prefect.logging import get_run_logger

from probe_core.errors import UsageError, describe
from probe_core.findings import Outcome
from probe_core.folders import StrPath
from probe_core.history.nights import verdict_changed
from probe_core.job import Job, as_job
from probe_core.job.model import CheckName, SideName
from probe_core.pipeline.alignment import align_dumps
from probe_core.pipeline.run import READS, Run, open_run
from probe_core.pipeline.verdict import NotPassed
from probe_core.progress import say
from probe_core.report.result import Result
from probe_core.shapes.check import count_shares
from probe_flows.base import probe_flow
from probe_flows.cluster import EvenIfFailed, as_they_end, outcome_of, submit
from probe_tasks.results import aggregate, create_artifacts, notify, prune, publish
from probe_tasks.work import check, dump, dump_aligned, merge_shapes, search_shapes, write_reproducers

AnyJob = StrPath | dict[str, Any] | Job


@probe_flow(validate_parameters=False)
def precision_run(job: Any, out: Any = None) -> Result:
    """Run a job: a job file's path, its keys as a dict, or a Job. `out` defaults to a new folder in ./probe-runs.

    Any verdict but `pass` fails the flow run, and raises NotPassed, whose `result` is the result.
    """
    return run_job(as_job(job), out)


def run(job: AnyJob, out: StrPath | None = None) -> Result:
    """Run the flow, and return its result whatever the verdict."""
    try:
        return precision_run(job, out)
    except NotPassed as error:
        return error.result


def run_job(job: Job, out: StrPath | None) -> Result:
    with open_run(job, out) as run:
        get_run_logger().info("Writing to %s", run.out)
        dumps = {side: submit(dump, f"dump {side}", run, side, on=side) for side in run.sides}
        # The comparison is started last, since that may wait for both dumps.
        started = {name: _start_check(run, name, dumps) for name in sorted(run.checks, key=lambda n: n == "compare")}
        checks = {name: started[name] for name in run.checks}
        _follow(run, {f"the {side}'s dump": future for side, future in dumps.items()} | {**checks})
        dumped = [outcome_of(run, future) for future in dumps.values()]
        checked = {name: outcome_of(run, future) for name, future in checks.items()}

        result = aggregate(run, checked)
        if job.target.command and any(culprit.cause == "kernel" for culprit in result.culprits):
            written = outcome_of(run, submit(write_reproducers, "write reproducers", run, result, on="target"))
            result = written if isinstance(written, Result) else result
        result = publish(run, result)
        _afterwards(run, result)

        for got in [*dumped, *checked.values()]:
            if isinstance(got, UsageError) and result.verdict == "incomplete":
                raise got
        if result.verdict != "pass":
            raise NotPassed(result)
        return result


def _start_check(run: Run, name: CheckName, dumps: dict[SideName, PrefectFuture[Outcome]]) -> PrefectFuture[Outcome]:
    """A check waits for the dumps that it reads, and for nothing else."""
    if name == "shapes":
        count = count_shares(run.job.shapes)
        shares = [submit(search_shapes, f"search shapes {i + 1}", run, i, count, on="target") for i in range(count)]
        return submit(merge_shapes, name, run, [*map(EvenIfFailed, shares)])
    if name == "compare" and run.job.selected_steps is None:
        dumps = dumps | _start_aligned_dumps(run, dumps)
    needs = {side: EvenIfFailed(dumps[side]) for side in READS[name] if side in dumps}
    return submit(check, name, run, name, needs, on="target" if name == "free_benchmark" else None)


def _start_aligned_dumps(
    run: Run, dumps: dict[SideName, PrefectFuture[Outcome]]
) -> dict[SideName, PrefectFuture[Outcome]]:
    """Wait for the dumps, and dump a side again if it lacks the step that matches the other side."""
    for future in dumps.values():
        outcome_of(run, future)
    return {
        side: submit(dump_aligned, f"dump {side} again", run, side, request, dumped, on=side)
        for side, request in align_dumps(run).items()
        if request.missing_steps and isinstance(dumped := outcome_of(run, dumps[side]), Outcome)
    }


def _follow(run: Run, futures: Mapping[Any, PrefectFuture[Outcome]]) -> None:
    progress = create_progress_artifact(0.0, description="Dumps and checks")
    names = {future: name for name, future in futures.items()}
    for done, future in enumerate(as_they_end(run, [*names]), 1):
        say(f"{run.job.name}: {names[future]} has ended ({done} of {len(futures)})")
        update_progress_artifact(progress, 100 * done / len(futures))  # type: ignore[arg-type]


def _afterwards(run: Run, result: Result) -> None:
    """Nothing here can change the verdict."""
    create_artifacts(run, result)
    if run.job.record:
        states = [notify(run, result, block, return_state=True) for block in run.job.notify if verdict_changed(result)]
        states += [prune(run, return_state=True)] if run.job.keep.model_fields_set else []
        for error in (state.result(raise_on_failure=False) for state in states if state.is_failed()):
            say(f"{run.job.name}: {describe(error)}")  # type: ignore[arg-type]
