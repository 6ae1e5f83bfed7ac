"""Runs a command under the free benchmark, and gathers what its processes found."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from probe_core import process
from probe_core.capture.dumping import Numbers
from probe_core.capture.interfaces import Site
from probe_core.capture.launch import Command, launch
from probe_core.capture.plan import Plan, Plugin
from probe_core.capture.selection import Filter
from probe_core.errors import ProbeError, UsageError
from probe_core.findings import Finding, Outcome
from probe_core.free_benchmark.journal import Row, Verdict, entries, journals
from probe_core.free_benchmark.options import FreeBenchmarkOptions
from probe_core.numerics.judge import NONFINITE_MISMATCH
from probe_core.rows import FLAG, REAL, SIZES, TEXT, WHOLE, row_writer

NAME = "free_benchmark"
COLUMNS = {
    **dict.fromkeys(["rank", "step", "position"], WHOLE),
    **dict.fromkeys(["phase", "op", "module", "source", "verdict", "why", "perturbation", "output", "dtype"], TEXT),
    "shape": SIZES,
    "ratio": REAL,
    "sign_flip": FLAG,
    "error": REAL,
}
OPS_IN_A_NOTE = 5


class CommandOptions(FreeBenchmarkOptions):
    """With no job, the steps and ranks are options too."""

    steps: Numbers = [0]  # noqa: RUF012 (pydantic copies it)
    ranks: Numbers | None = None

    def plan(self) -> Plan:
        return Plan(steps=self.steps, ranks=self.ranks)


def check(command: Command, out: Path, options: FreeBenchmarkOptions, plan: Plan, log: Path | None) -> Outcome:
    """`plan` gives the steps, the ranks and when to stop. Without `log`, the command has our terminal."""
    with process.create_temporary_directory() as scratch:
        summaries = []
        try:
            ran = launch(command, attached(plan, options, scratch), log)
            summaries = ran.steps
            problems = [f"the command {process.ending(ran.status)}"] * bool(ran.status) + ran.problems
        except UsageError:
            raise
        except ProbeError as error:
            problems = [str(error)]
        outcome = gather(scratch, out)
    for summary in summaries:
        outcome.add_step("target", summary)
    outcome.problems[:0] = problems
    if not outcome.problems and not outcome.checked + outcome.unchecked:
        narrowed = " that the filters let through" * bool(options.modules or options.ops or options.phases)
        outcome.problems.append(f"{' or '.join(options.perturbations)} applies to no call{narrowed}")
    return outcome


def attached(plan: Plan, options: FreeBenchmarkOptions, folder: Path) -> Plan:
    """The plan with our watcher, which writes its journals to `folder`, and with the rewriter of the handler `fix`."""
    settings = options.model_dump(include=set(FreeBenchmarkOptions.model_fields))
    settings["folder"] = str(folder)
    watcher = Plugin(name=f"{__package__}.watcher:FreeBenchmark", options=settings, directory=folder)
    rewriters = list(plan.rewriters)
    if options.handler == "fix":
        scope = options.model_dump(
            include={*Filter.model_fields, "steps", "ranks", "repeatable_ops"}, exclude_unset=True
        )
        rewriters.append(Plugin(name=f"{__package__}.rewriter:Fixed", options={"remedy": options.remedy, **scope}))
    return plan.model_copy(update={"watchers": [*plan.watchers, watcher], "rewriters": rewriters})


def gather(folder: Path, out: Path) -> Outcome:
    """Write the journals' rows as one table."""
    outcome, listed = Outcome(check=NAME), {verdict: Counter[str]() for verdict in get_args(Verdict)}
    with row_writer(out, NAME, COLUMNS) as add_row:
        for step, rank, path in journals(folder):
            unfinished = "its process ended in the middle of the step"
            for entry, *fields in entries(path):
                if entry == "end":
                    unfinished, notes, outcome.environments["target"] = fields
                    outcome.notes += notes
                    continue
                site, op, rows = Site(*fields[0]), fields[1], [Row(*row) for row in fields[2]]
                for row in rows:
                    add_row((rank, step, site.position, site.phase, op, site.module, site.source, *row))
                verdict, why, *_ = _weightiest(rows)
                if entry == "call":
                    outcome.count(verdict, why)
                    listed[verdict][op] += 1
                if verdict == "fail":
                    place = {name: getattr(site, name) for name in ("module", "phase", "position", "source")}
                    cause = "kernel" if entry == "call" else entry
                    place["has_nonfinite_values"] = NONFINITE_MISMATCH in str(why)
                    outcome.findings.append(Finding(cause=cause, op=op, why=str(why), step=step, rank=rank, **place))
            if unfinished:
                outcome.problems.append(f"step {step} of rank {rank} is unfinished: {unfinished}")
    outcome.notes += [_note(verdict, listed[verdict]) for verdict in ("imprecise", "sensitive") if listed[verdict]]
    return outcome


def _weightiest(rows: Sequence[Row]) -> Row:
    return max(rows, key=lambda row: get_args(Verdict).index(row.verdict))


def _note(verdict: str, calls: Counter[str]) -> str:
    ops = ", ".join(f"{op} ({count:,})" for op, count in calls.most_common(OPS_IN_A_NOTE))
    more = f" and {len(calls) - OPS_IN_A_NOTE} more" * (len(calls) > OPS_IN_A_NOTE)
    return f"The free benchmark lists calls as {verdict}, which makes no culprit: {ops}{more}."
