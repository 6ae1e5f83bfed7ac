"""Runs a user's command with a plan attached."""

import contextlib
import dataclasses
import os
import shlex
import subprocess
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from probe_core import process
from probe_core.capture import signals
from probe_core.capture.plan import VARIABLE, Plan
from probe_core.capture.step_search import read_summaries, select_best_step
from probe_core.capture.trackers import get_tracker_overrides
from probe_core.errors import ProbeError, UsageError
from probe_core.isolation.launcher import Protection, protect_command
from probe_core.private_files import create_private_file
from probe_core.progress import say
from probe_core.redaction import redact_text
from probe_core.step_summary import StepSummary

LAST_LINES = 15


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)  # added to ours
    cwd: Path | None = None
    time_limit: float | None = None  # seconds
    protection: Protection | None = None  # None only for the user's own run of a training

    @classmethod
    def of(cls, command: "Command | str | Sequence[str | os.PathLike[str]]") -> "Command":
        if isinstance(command, Command):
            return command
        argv = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
        if not argv:
            raise UsageError("no command given; put it after --, as in: -- python train.py")
        return cls(argv)

    def with_protection(self, protection: Protection) -> "Command":
        return dataclasses.replace(self, protection=protection)

    @contextlib.contextmanager
    def prepare_start(self, probe_directories: Sequence[Path] = ()) -> Iterator[tuple[Sequence[str], dict[str, str]]]:
        """Yield the arguments and the environment of the process to start."""
        env = os.environ | self.env
        if not self.protection:
            yield self.argv, env
            return
        env.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # several starts share the cores, so idle threads must not spin
        env |= {} if self.protection.allow_trackers else get_tracker_overrides(self.env)
        with protect_command(self.argv, env, self.cwd, self.protection, probe_directories) as argv:
            yield argv, env


@dataclass(frozen=True)
class Ran:
    status: int  # 0 if we stopped it
    attached: bool
    problems: list[str]  # why the watchers' work is not whole
    steps: list[StepSummary]  # the watched steps of each rank
    failure: str | None  # for a failed command with a log: its status and last lines
    has_candidate_output: bool  # a step search kept a step, complete or not
    training_steps: list[StepSummary]  # all that a step search saw, watched or not
    step_count: int | None  # set if the program ended by itself before its last selected step, or during a search


def launch(command: Command, plan: Plan, log: Path | None = None) -> Ran:
    """Without `log`, the command has our terminal. With it, a failure is raised, with the last lines of output."""
    ran = _search_and_run(command, plan, log) if plan.steps is None else _run_once(command, plan, log)
    if ran.failure:
        raise ProbeError(ran.failure)
    return ran


def _search_and_run(command: Command, plan: Plan, log: Path | None) -> Ran:
    plan = plan.model_copy(update={"is_automatic": True, "stop": True})
    search = _run_once(command, plan, log)
    if search.has_candidate_output or search.problems:
        return search
    best = select_best_step(search.training_steps)
    say(f"starting the command again, to check {f'step {best.step}' if best else 'it as inference'}")
    plan = plan.model_copy(update={"steps": [best.step if best else 0], "ignore_optimizers": not best})
    ran = _run_once(command, plan, log)
    if search.status:  # the command failed later, and the cause may show in the step that was just watched
        return dataclasses.replace(ran, status=search.status, failure=search.failure)
    # A program that ends with a learning rate of 0 in each step has no update that the check could have missed.
    is_update_expected = search.step_count is None or not all(map(_has_zero_learning_rate, search.training_steps))
    is_update_missing = ran.steps and not any(summary.weights_changed for summary in ran.steps)
    if best and best.has_optimizer and is_update_expected and is_update_missing:
        step_count = search.training_steps[-1].step + 1
        scope = f"step {best.step} when it ran again" if best.weights_changed else f"the first {step_count} steps"
        ran.problems.append(
            f"no weight changed in {scope}, so no update was checked (step {best.step}: {ran.steps[0].description}). "
            "Set `steps` to check another step, or to accept this one"
        )
    return ran


def _has_zero_learning_rate(summary: StepSummary) -> bool:
    return summary.learning_rates == (0.0,)


def _run_once(command: Command, plan: Plan, log: Path | None) -> Ran:
    with process.create_temporary_directory() as directory:
        watcher_directories = [watcher.directory for watcher in plan.watchers if watcher.directory]
        with command.prepare_start([directory, *watcher_directories]) as (argv, env):
            env[VARIABLE] = plan.model_copy(update={"signals": directory}).model_dump_json()
            if log or plan.stop:
                status = _run_supervised(dataclasses.replace(command, argv=argv, env=env), directory, log)
            else:
                status = process.run_in_foreground(argv, env, command.cwd)
        attached = bool(signals.received(directory, "started"))
        steps, training_steps = read_summaries(directory, "watched"), read_summaries(directory, "trained")
        step_count = max(map(int, signals.received(directory, "exited")), default=None)
        problems = [redact_text(problem, command) for problem in dict.fromkeys(signals.received(directory, "failed"))]
        if not attached:
            problems = [_explain_missing_attachment(directory)]
        elif not problems:
            problems = _describe_missing_steps(plan, steps, step_count)
        has_output = len(signals.received(directory, "candidate")) > len(signals.received(directory, "discarded"))
    if not attached and not status:
        raise UsageError(problems[0])
    failure = _describe_failure(command, status, log) if log and status else None
    return Ran(status, attached, problems, steps, failure, has_output, training_steps, step_count)


def _describe_failure(command: Command, status: int, log: Path) -> str:
    with log.open(errors="replace") as lines:
        last_lines = redact_text("".join(deque(lines, LAST_LINES)), command)
    return f"the command {process.ending(status)}. The last lines of {log}:\n{last_lines}"


def _describe_missing_steps(plan: Plan, watched: list[StepSummary], step_count: int | None) -> list[str]:
    watched_steps = {summary.step for summary in watched}
    if not (missing := [step for step in plan.steps or () if step not in watched_steps]):
        return []
    progress = "" if step_count is None else f"; it ran {step_count} step{'s' * (step_count != 1)}, counted from 0"
    ranks = "" if plan.ranks is None else f" on ranks {plan.ranks}"
    return [f"the command ended before the end of step {missing[0]}{ranks}{progress}"]


def _explain_missing_attachment(directory: Path) -> str:
    if errors := signals.received(directory, "attach_failed"):
        return f"nothing was watched: {errors[0]}"
    if signals.received(directory, "attached"):
        return (
            "nothing was watched: the command called no module and built no optimizer. "
            "Mark the region yourself: `with probe_core.dump(path):`"
        )
    return (
        "nothing was watched: no process of the command imported PyTorch or MindSpore with the probe attached. "
        "If it runs in another Python environment, install precision-probe there too"
    )


def _run_supervised(command: Command, directory: Path, log: Path | None) -> int:
    def are_all_done() -> bool:
        """A process that has ended, such as an earlier stage of a shell script, is not waited for."""
        if not (done := signals.get_sender_pids(directory, "done")):
            return False
        rank_count = max(map(int, signals.received(directory, "started")))
        others = signals.get_sender_pids(directory, "started") - done
        return len(done) >= rank_count and not any(map(psutil.pid_exists, others))

    with contextlib.ExitStack() as stack:
        output = stack.enter_context(create_private_file(log).open("wb")) if log else None
        streams = {"stdout": output, "stderr": subprocess.STDOUT if log else None}
        child = stack.enter_context(process.supervised(command.argv, command.env, cwd=command.cwd, **streams))
        return process.wait(child, command.time_limit, are_all_done) or 0
