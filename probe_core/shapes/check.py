"""Starts the workers, starts them again after a crash, and merges what they found. Imports no framework."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from probe_core import process
from probe_core.capture.launch import Command, launch
from probe_core.capture.patterns import PatternUsage
from probe_core.capture.plan import Plan
from probe_core.capture.selection import Filter
from probe_core.errors import ProbeError, UsageError
from probe_core.findings import Finding, Outcome
from probe_core.isolation.launcher import Protection
from probe_core.shapes.journal import Journal
from probe_core.shapes.options import ShapeOptions
from probe_core.shapes.outputs import write_outputs
from probe_core.shapes.records import Searched, Share, show
from probe_core.shapes.sources import Assignment, Request, Source

MAX_SHARES = 4  # each runs the command up to its first forward pass


def check(
    command: Source, out: Path, options: ShapeOptions, plan: Plan | None = None, log: Path | None = None
) -> Outcome:
    if isinstance(command, Command):
        command = command.with_protection(Protection(out, "shapes"))
    return merge(command, out, options, [search_share(command, options, plan, log)])


def count_shares(options: ShapeOptions) -> int:
    return options.workers or max(1, min(MAX_SHARES, (os.cpu_count() or 1) // 2))


def search_share(
    source: Source,
    options: ShapeOptions,
    plan: Plan | None = None,
    log: Path | None = None,
    share: int = 0,
    shares: int = 1,
) -> Share:
    """Search every `shares`-th subject. Of `plan`, only the rewriters count."""
    with process.create_temporary_directory() as scratch:
        assignment = Assignment(options=options, folder=scratch, share=share, shares=shares)
        while True:
            try:
                trouble = _work(source, assignment, plan or Plan(), log)
            except UsageError:
                raise
            except ProbeError as error:
                trouble = str(error)
            journal = Journal(assignment.folder)
            if mistake := journal.read("usage").get(""):
                raise UsageError(mistake)
            if not journal.close_lost_trial(options.trial_limit):
                break
        subjects = journal.subjects()
    if trouble and not subjects:
        raise ProbeError(trouble)
    return Share(subjects=subjects, notes=[f"The shape search may have missed modules: {trouble}"] if trouble else [])


def _work(source: Source, assignment: Assignment, plan: Plan, log: Path | None) -> str | None:
    """Run one worker to its end. Returns what went wrong."""
    if isinstance(source, Command):
        ran = launch(source, Plan(watchers=[assignment.watcher()], rewriters=plan.rewriters, ranks=[0], stop=True), log)
        return f"the command {process.ending(ran.status)}" if ran.status else next(iter(ran.problems), None)
    request = Request(source=source, assignment=assignment).model_dump_json()
    with process.supervised([sys.executable, "-m", "probe_core.shapes.files", request], os.environ) as child:
        status = process.wait(child, None)
    return f"the process that loads the subjects {process.ending(status)}" if status else None


def merge(source: Source, out: Path, options: ShapeOptions, shares: Sequence[Share]) -> Outcome:
    subjects = sorted((subject for share in shares for subject in share.subjects), key=lambda subject: subject.order)
    write_outputs(source, out, options, subjects)
    outcome = Outcome(check="shapes", best_effort=True, notes=[note for share in shares for note in share.notes])
    for subject in subjects:
        outcome.count(subject.verdict, subject.reason)
        if subject.findings and not (isinstance(source, Command) and _inherits(subject, subjects)):
            first = subject.findings[0]
            why = f"Under {subject.ran}, at the input shapes {show(first.shapes)}, {first.why}"
            place = {"module": subject.module, "position": subject.position, "source": subject.source}
            outcome.findings.append(Finding(cause="shape", op=None, why=why, **place))
    if ran := sorted({subject.ran for subject in subjects if subject.ran and subject.spec is not None}):
        outcome.notes.append(f"Dynamic shapes were verified under {'; '.join(ran)}, at the sizes in shapes.json.")
    if not subjects:
        outcome.notes.append("The shape search met no module" + (" that matches." if options.modules else "."))
    elif isinstance(source, Command):
        usage = PatternUsage(Filter(modules=options.modules))
        usage.module_calls = {
            (path, subject.kind) for subject in subjects for path in (subject.module, *subject.repeats)
        }
        outcome.notes += usage.describe_unmatched("the shape search")
    if left := [subject.module or "the model" for subject in subjects if subject.verdict == "unchecked"]:
        more = f" and {len(left) - 5} more" if len(left) > 5 else ""
        outcome.notes.append(f"Not searched for dynamic shapes: {', '.join(left[:5])}{more}. shapes.json says why.")
    return outcome


def _inherits(outer: Searched, subjects: Sequence[Searched]) -> bool:
    """Whether a part of this module fails on its own."""
    failing = (path for other in subjects if other.findings for path in (other.module, *other.repeats))
    return any(path != outer.module and (not outer.module or path.startswith(f"{outer.module}.")) for path in failing)
