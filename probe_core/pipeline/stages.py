"""The work of a job. `perform` runs each stage in a process of its own, which is where the imports below happen."""

import dataclasses
import gc
import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from probe_core.capture.dumping import dump_command
from probe_core.capture.mindspore.graph_dump import switch_on
from probe_core.cases.options import Live, live
from probe_core.errors import ProbeError
from probe_core.findings import Outcome
from probe_core.job.model import CheckName, SideName
from probe_core.pipeline import resume
from probe_core.pipeline.alignment import ALIGNED, ComparedDump
from probe_core.pipeline.devices import turn
from probe_core.pipeline.run import GRAPHS, Run
from probe_core.process import AUTOLOAD, isolated
from probe_core.progress import say
from probe_core.report.result import Result
from probe_core.shapes.records import Share

T = TypeVar("T")
PULSE_SECONDS = 0.2
_TRANSIENT = re.compile("killed by SIGKILL|address already in use|Input/output error|Stale file handle", re.IGNORECASE)


def perform(stage: Callable[..., T], run: Run, *args: Any) -> T:
    """A stage, with all that it started, ends at the job's deadline, with the run, or with this process."""
    try:
        autoload = os.environ.get(AUTOLOAD, "1") if stage in _RUN_THE_BACK_END else "0"
        answer: T = isolated(f"{__name__}:_in_child", stage, run, args, autoload, time_limit=run.seconds_left)
    except ProbeError as error:
        late = f"stopped at the job's time limit of {run.job.time_limit:g} s"
        raise (type(error)(run.job.without_secrets(str(error))) if run.seconds_left > 0 else ProbeError(late)) from None
    return answer


def is_transient(error: object) -> bool:
    """Whether the machine failed, not the job: a kill for memory, a port in use, storage that went away."""
    return bool(_TRANSIENT.search(str(error)))


def _in_child(stage: Callable[..., T], run: Run, args: tuple[Any, ...], autoload: str) -> T:
    def follow_pulse() -> None:
        while run.pulse.exists():
            time.sleep(PULSE_SECONDS)
        os._exit(1)

    os.environ[AUTOLOAD] = autoload
    gc.set_threshold(100_000)  # a stage is mostly imports, which make many objects and no garbage
    threading.Thread(target=follow_pulse, daemon=True).start()
    return stage(run, *args)


def dump(run: Run, side: SideName) -> Outcome:
    """The outcome says why the dump is not whole. One that an interrupted run finished is kept, if still current."""
    job, out = run.job, run.out / side
    if resume.is_dump_current(run, side):
        say(f"{job.name}: using the finished dump of the {side}")
        return Outcome(check=side)
    say(f"{job.name}: dumping the {side}")
    resume.delete_receipt(run, side)
    command = job.build_protected_command(side, run.out, side, resume.get_input_log(run, side))
    cases = live(job.cases, run.out, os.environ | command.env) if side == "target" else Live([], out)
    for leftover in (out, cases.folder):
        if leftover.exists() and leftover.parent == run.out:
            shutil.rmtree(leftover)
    plan = job.base_plan()
    plan.watchers = [job.build_recorder(out, plan.steps), *cases.watchers]
    if job.graph_dump:
        graphs = switch_on(out / GRAPHS, plan.steps or (), job.task, run.log(side).with_suffix(".json"))
        command = dataclasses.replace(command, env=command.env | graphs)
    try:
        with turn(job, side):
            problems = dump_command(command, plan, out, run.log(side)).problems
    except ProbeError as error:
        raise type(error)("; ".join([*cases.unfinished(), str(error)])) from None
    if not problems:
        resume.write_receipt(run, side)
    return Outcome(check=side, problems=problems, notes=cases.unfinished())


def dump_aligned(run: Run, side: SideName, request: ComparedDump, dumped: Outcome) -> Outcome:
    """Dump the steps that the comparison needs. The outcome extends `dumped`, that of the side's own step search."""
    job, out, name = run.job, run.out / side / ALIGNED, f"{side}-{ALIGNED}"
    steps = ", ".join(map(str, request.missing_steps or ()))
    say(f"{job.name}: dumping step {steps} of the {side}, to match the other side")
    shutil.rmtree(out, ignore_errors=True)
    plan = job.base_plan().model_copy(
        update={"steps": request.missing_steps, "ignore_optimizers": request.is_inference}
    )
    plan.watchers = [job.build_recorder(out, plan.steps)]
    with turn(job, side):
        problems = dump_command(job.build_protected_command(side, run.out, name), plan, out, run.log(name)).problems
    note = (
        f"The comparison used step {steps} of the {side}, which matches the other side's dump. "
        f"The step that the {side}'s own search chose was not compared."
    )
    return Outcome(check=side, problems=dumped.problems + problems, notes=[*dumped.notes, note])


def _paths(run: Run, paths: list[Path]) -> list[Path]:
    return [run.job.path(path) for path in paths]


def compare(run: Run, target: Path, bench: Path) -> Outcome:
    from probe_core.compare.check import check

    return check(target, bench, run.out, _paths(run, run.job.references), _paths(run, run.job.mappings))


def replay(run: Run, target: Path) -> Outcome:
    from probe_core.replay.check import check

    return check(target, run.out, _paths(run, run.job.references))


def nonfinite(run: Run, target: Path) -> Outcome:
    """What is left to check with neither tensors nor a bench. Its table has a row for each step's first NaN or Inf."""
    from probe_core.rows import TEXT, WHOLE, row_writer
    from probe_core.store.formats import open_any
    from probe_core.store.nonfinite import trace_nonfinite

    outcome = Outcome(check="nonfinite")
    for step in open_any(target).steps(outcome.problems):
        outcome.environments["target"] = step.manifest.environment
        outcome.notes += step.manifest.notes
        outcome.add_step("target", step.manifest.summary)
        outcome.checked += sum(any(t.value and t.value.statistics for t in call.tensors) for call in step.calls)
        trace_nonfinite(step, outcome)
        outcome.problems += step.damage()
    outcome.failed = len(outcome.findings)
    columns = dict.fromkeys(["step", "rank", "call"], WHOLE) | dict.fromkeys(["phase", "module", "op", "why"], TEXT)
    with row_writer(run.out, "nonfinite", columns) as add_row:
        for finding in outcome.findings:
            add_row([getattr(finding, column) for column in columns])
    return outcome


def free_benchmark(run: Run) -> Outcome:
    from probe_core.free_benchmark.check import check

    job = run.job
    with turn(job, "target"):
        command = job.build_protected_command("target", run.out, "free_benchmark")
        return check(command, run.out, job.free_benchmark, job.base_plan(), run.log("free_benchmark"))


def search_shapes(run: Run, index: int, count: int) -> Share:
    from probe_core.shapes.check import search_share

    job = run.job
    with turn(job, "target"):
        command = job.build_protected_command("target", run.out, f"shapes-{index}")
        return search_share(command, job.shape_options, job.base_plan(), run.log(f"shapes-{index}"), index, count)


def reproducers(run: Run, result: Result, target: Path) -> Result:
    from probe_core.cases.reproduce import write_reproducers

    job = run.job
    setup, references = job.target.setup and job.path(job.target.setup), tuple(_paths(run, job.references))
    with turn(job, "target"):
        command = job.build_protected_command("target", run.out, "reproducers")
        return write_reproducers(result, target, run.out, command, setup, references)


_RUN_THE_BACK_END = (dump, dump_aligned, free_benchmark, search_shapes, reproducers)
CHECKS: dict[CheckName, Callable[..., Outcome]] = {
    "compare": compare,
    "replay": replay,
    "nonfinite": nonfinite,
    "free_benchmark": free_benchmark,
}
