"""From a run's dumps to its checks' outcomes, and from those to its result."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from probe_core.errors import ProbeError, describe
from probe_core.findings import Outcome
from probe_core.history import nights
from probe_core.history.baselines import has_dump
from probe_core.history.evidence import is_verified
from probe_core.history.inventory import write_inventory
from probe_core.history.records import Record, append, records
from probe_core.history.waivers import aggregate_with_waivers
from probe_core.job.model import CheckName, Job, SideName
from probe_core.pipeline import stages
from probe_core.pipeline.alignment import align_dumps
from probe_core.pipeline.run import READS, Run
from probe_core.progress import say
from probe_core.report.publish import publish
from probe_core.report.result import Result
from probe_core.shapes.check import merge
from probe_core.shapes.records import Share

Dumped = Mapping[SideName, Outcome | BaseException]


class NotPassed(ProbeError):
    """A run's verdict is `fail` or `incomplete`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result, self.exit_status = result, result.exit_status

    def __str__(self) -> str:
        unfinished = [name for name, check in self.result.checks.items() if check.verdict == "incomplete"]
        blamed = [culprit.title for culprit in self.result.culprits[:3]]
        return f"{self.result.verdict}: {', '.join(blamed or unfinished) or 'nothing was judged'}"


def _told(error: BaseException) -> str:
    return str(error) if isinstance(error, ProbeError) else f"it crashed with {describe(error)}"


def _problems(dumped: Dumped) -> list[str]:
    lists = {side: [_told(got)] if isinstance(got, BaseException) else got.problems for side, got in dumped.items()}
    return [f"the {side}'s dump: {problem}" for side, problems in lists.items() for problem in problems]


def judge(run: Run, name: CheckName, dumped: Dumped) -> Outcome:
    """Run one check. What a failed command dumped before it died is still judged: the cause may be in there."""
    sides, problems = READS[name], _problems(dumped)
    if "bench" in sides and run.baseline and not has_dump(run.baseline):
        advice = "set `bench.since` to now to start afresh"
        return Outcome(check=name, problems=[f"the baseline, {run.baseline.dump}, is gone; {advice}"])
    late, empty = run.seconds_left <= 0, any(not any(run.out.glob(f"{side}/*/rank*/*")) for side in dumped)
    if late and empty:
        problems.append("nothing was dumped; a command in another Python environment needs precision-probe there")
    if late or empty:
        return Outcome(check=name, problems=problems or ["the job's time limit was reached before it began"])
    paths = [dump.path for dump in align_dumps(run).values()] if name == "compare" else [*map(run.dump, sides)]
    if problems and not all(path and path.exists() for path in paths):
        return Outcome(check=name, problems=problems)
    outcome = stages.perform(stages.CHECKS[name], run, *paths)
    outcome.problems[:0] = problems
    outcome.notes += [note for got in dumped.values() if isinstance(got, Outcome) for note in got.notes]
    return outcome


def merge_shapes(run: Run, searched: Sequence[Share | BaseException]) -> Outcome:
    """A share that failed leaves the search incomplete; what the others found stands."""
    shares = [share for share in searched if isinstance(share, Share)]
    outcome = merge(run.job.command(), run.out, run.job.shapes, shares) if shares else Outcome(check="shapes")
    outcome.problems += [_told(error) for error in searched if isinstance(error, BaseException)]
    return outcome


def conclude(run: Run, checked: Mapping[CheckName, Outcome | BaseException]) -> Result:
    """Merge the outcomes. A check that crashed has its error in place of one, and is incomplete."""
    outcomes = [
        got if isinstance(got, Outcome) else Outcome(check=name, problems=[_told(got)]) for name, got in checked.items()
    ]
    result = aggregate_with_waivers(outcomes, run.job.name, run.job.waivers, date.today())
    result.not_run = run.not_run
    result.notes += _notes(run, result)
    return result


def _mask_secrets(job: Job, result: Result) -> None:
    """A command's last lines, or an exception of its code, may quote its environment."""
    mask = job.without_secrets
    result.notes = [*map(mask, result.notes)]
    for culprit in [*result.culprits, *result.waived]:
        culprit.why = mask(culprit.why)
    for check in result.checks.values():
        check.problems = [*map(mask, check.problems)]
        check.reasons = {mask(reason): count for reason, count in check.reasons.items()}


def _notes(run: Run, result: Result) -> list[str]:
    job, notes = run.job, []
    if run.baseline:
        notes.append(f"The bench is the passing run of {run.baseline.time.astimezone():%Y-%m-%d %H:%M}.")
    if any(step.is_automatic and not step.is_training for step in result.steps):
        notes.append(
            "The step search saw no backward pass, so the program was checked as inference. "
            "If it trains after a long evaluation, set `steps`."
        )
    elif result.steps and not any(step.weights_changed for step in result.steps):
        notes.append("No checked step changed a weight, so this run does not verify the weight update.")
    elif all(0 in step.learning_rates for step in result.steps) and result.steps:
        notes.append("A parameter group has a learning rate of 0 in each checked step, so its update is not verified.")
    if "shapes" in result.checks and result.checks["shapes"].unchecked and job.shape_options is not job.shapes:
        seconds = job.shape_options.time_budget
        notes.append(f"The shape search had {seconds:g} s. For more, set `shapes: {{time_budget: SECONDS}}`.")
    if job.draws_alike:
        by_torch = all("torch" in environment for environment in result.environments.values())
        how = "drawn on the CPU, alike in each run" if by_torch else "seeded alike; other devices still draw others"
        notes.append(f"Random numbers were {how} (`same_draws: false` turns that off).")
    return notes


def with_reproducers(run: Run, result: Result) -> Result:
    """The result stands, whether or not they can be written."""
    try:
        return stages.perform(stages.reproducers, run, result, run.dump("target"))
    except ProbeError as error:
        return result.model_copy(update={"notes": [*result.notes, f"No reproducer was written: {error}"]})


def file_result(run: Run, result: Result) -> Result:
    """Set the result against the history, write it into the run's folder, and add it to the history."""
    job = run.job
    _mask_secrets(job, result)
    if not job.history:
        return publish(result, run.out)
    past = records(job)
    inherited = nights.get_unresolved(past, bool(job.bench and job.bench.baseline and not run.baseline))
    verify = functools.partial(is_verified, result=result, output_directory=run.out, dump=run.dump("target"))
    unresolved = nights.classify_culprits(result, inherited, run.began, verify)
    record = Record(
        name=job.name,
        time=run.began,
        verdict=result.verdict,
        checked=sum(check.checked for check in result.checks.values()),
        failed=sum(check.failed for check in result.checks.values()),
        culprits=result.culprits,
        fixed=result.fixed,
        unresolved=unresolved,
        environment=nights.environment(result),
        same_draws=job.draws_alike,
        command_hash=hashlib.sha256(repr((job.target.command, job.target.env)).encode()).hexdigest()[:8],
        out=run.out,
        dump=run.dump("target") if "target" in run.sides else None,
        id=run.id,
        job_directory=job.path(Path()),
        history_directory=job.path(job.history),
    )
    nights.add_past(result, record, past)
    publish(result, run.out)
    try:
        if job.record:
            write_inventory(run.out, run.id)
            append(job.path(job.history), record)
    except OSError as error:
        say(f"this run is not in the history: {error}; set `history` to a folder that can be written")
    return result
