"""Runs a suite of cases. This process only hands out the work, so no kernel can take it down."""

import dataclasses
import importlib.util
import math
import os
import queue
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from probe_core.cases import shelf
from probe_core.cases.case import Case, NotRunnable, Origin
from probe_core.cases.mlu.fields import InvalidFieldError
from probe_core.cases.options import RunOptions
from probe_core.cases.recipes import Recipe
from probe_core.cases.sides import (
    BACKEND,
    MINDSPORE,
    REFERENCE,
    Grade,
    ask_objection,
    backend_side,
    module_for,
    reference_side,
)
from probe_core.cases.tables import Tried, write_junit, write_rows
from probe_core.errors import DamagedDump, ProbeError, UsageError
from probe_core.findings import Finding, Outcome
from probe_core.process import NO_PLUG_INS
from probe_core.progress import track
from probe_core.worker import Crash, Worker

CASES_PER_JOB = 128  # a job loads torch twice, which takes as long as that many small cases
MOST_JOBS = 8


class Lane:
    """A back end for each framework, by its module, and a reference. They take one case at a time."""

    def __init__(self, backends: Mapping[str, Worker], reference: Worker, options: RunOptions) -> None:
        self.backends, self.reference, self.options = backends, reference, options
        self.switches: dict[str, Any] = {}
        self._last: str | None = None

    def attempt(self, case: Case) -> tuple[Grade, float | None]:
        device, seconds = self.options.device, self.options.time_limit
        backend = self.backends[module := module_for(case.op)]
        if module == MINDSPORE and (reason := self._obstacle(case)):
            return Grade("unchecked", why=reason), None
        if module != self._last:
            self.switches, self._last = backend.call(f"{module}:switches", device), module
        self.reference.ready()
        backend.ready()
        try:
            runs = backend.call(f"{module}:run", case, device, self.options.runs, seconds=seconds)
        except Crash as crash:
            if _has_drawn_indices(case):
                return Grade("unchecked", why=f"its indices are recipes and may be invalid: its process {crash}"), None
            return Grade("fail", math.inf, f"The process that ran it {crash}."), None
        except ProbeError as reason:
            return Grade("unchecked", why=str(reason)), None
        if runs.error and device != "cpu":
            backend.stop()  # an accelerator that has failed once fails every later call
        try:
            return self.reference.call(f"{REFERENCE}:grade", case, runs, self.switches, seconds=seconds), runs.seconds
        except Crash as crash:
            return Grade("unchecked", why=f"the process that computed the reference of {case.op} {crash}"), runs.seconds
        except ProbeError as reason:
            return Grade("unchecked", why=str(reason)), runs.seconds

    def _obstacle(self, case: Case) -> str | None:
        """Some of MindSpore's kernels run code or write files, so only those with a reference are let through."""
        if not importlib.util.find_spec("mindspore"):
            return "MindSpore is not installed; install precision-probe[mindspore]"
        return ask_objection(self.reference, case, self.options.time_limit)


def _has_drawn_indices(case: Case) -> bool:
    """Kernels do not check every index, so a crash on made-up ones says nothing."""
    return any(isinstance(data, Recipe) and "int" in layout.dtype for layout, data in case.inputs.values())


class Suite:
    def __init__(self, root: Path, options: RunOptions, setup: Path | None, references: Sequence[Path]) -> None:
        self.root, self.options, self.setup, self.references = root, options, setup, references
        self.paths = shelf.find(root)
        self.outcome = Outcome(check="cases")
        self.operator_names: set[str] = set()  # of all cases, selected or not
        self.idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()

    def check(self, out: Path, junit: bool) -> Outcome:
        tried, outcome = list(self._try_all()), self.outcome
        if not tried:
            raise UsageError(f"{self.root} holds no case of {';'.join(self.options.ops)}")
        for number, (name, case, grade, _) in enumerate(tried):
            outcome.count(grade.verdict, grade.why)
            if case and grade.verdict == "fail":
                origin = (Origin(position=number) if case.origin == Origin() else case.origin).model_dump()
                outcome.findings.append(Finding(cause="kernel", op=case.op, why=f"{grade.why} Case: {name}", **origin))
        outcome.notes += _notes(tried, self.options.device)
        outcome.notes += self.options.describe_unmatched(self.operator_names, "the cases")
        write_rows(tried, out)
        if junit:
            write_junit(tried, out)
        return outcome

    def _try_all(self) -> Iterator[Tried]:
        """An accelerator gets one job: more would disturb each other's times and compete for its memory."""
        cores = os.cpu_count() or 1
        enough = min(cores, 1 + len(self.paths) // CASES_PER_JOB, MOST_JOBS) if self.options.device == "cpu" else 1
        jobs = min(self.options.jobs or enough, len(self.paths))
        env = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(cores // jobs, 1)))} if jobs > 1 else {}
        env |= NO_PLUG_INS if self.options.device == "cpu" and not self.setup else {}
        with ExitStack() as stack:
            workers = []
            for _ in range(jobs):
                backends = {name: backend_side(self.setup, Path.cwd(), env, name) for name in (BACKEND, MINDSPORE)}
                stack.callback(backends[MINDSPORE].stop)  # it starts at its first case
                stack.enter_context(backends[BACKEND])
                workers += [*backends.values(), stack.enter_context(reference_side(self.references, env))]
                self.idle.put(Lane(backends, workers[-1], self.options))
            pool = stack.enter_context(ThreadPoolExecutor(jobs))
            futures = [pool.submit(self._try, path) for path in self.paths]
            try:
                yield from filter(None, (future.result() for future in track(futures, "running cases")))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                for worker in workers:
                    worker.abandon()

    def _try(self, path: Path) -> Tried | None:
        name = str(path.relative_to(self.root)) if path != self.root else path.name
        try:
            case = shelf.read(path)
        except InvalidFieldError as error:
            self.outcome.notes.append(f"{name} was not run: {error}")
            return Tried(name, None, Grade("unchecked", why=str(error)))
        except NotRunnable as reason:
            wanted = self.options.wants(path.parent.name)  # cases lie in a folder for each operator
            return Tried(name, None, Grade("unchecked", why=str(reason))) if wanted else None
        except DamagedDump as error:
            if path == self.root:
                raise UsageError(str(error)) from None
            self.outcome.problems.append(str(error))
            return Tried(name, None, Grade("unchecked", why=str(error)))
        self.operator_names.add(case.op)
        if not self.options.wants(case.op):
            return None
        if self.options.thresholds:
            case = dataclasses.replace(case, thresholds=self.options.thresholds, imaginary_thresholds={})
        lane = self.idle.get()
        try:
            grade, seconds = lane.attempt(case)
        finally:
            self.idle.put(lane)
        self.outcome.environments["target"] = lane.switches
        return Tried(name, case.without_data(), grade, seconds)


def _notes(tried: Sequence[Tried], device: str) -> Iterator[str]:
    recorded = Counter(
        t.case.device for t in tried if t.case and t.case.device not in ("cpu", device.partition(":")[0])
    )
    for other, count in recorded.items():
        yield f"{count} cases were recorded on {other} and ran on {device}, which says nothing about {other}'s kernels."
    weighted: dict[str, float] = {}
    for t in tried:
        if t.case and t.seconds:
            weighted[t.case.op] = weighted.get(t.case.op, 0) + t.seconds * t.case.calls
    if total := sum(weighted.values()):
        slowest = sorted(weighted, key=lambda op: -weighted[op])[:3]
        shares = ", ".join(f"{op} {weighted[op] / total:.0%}" for op in slowest)
        yield f"Kernel time, weighted by call count: {total * 1e3:,.1f} ms on {device}. Most of it: {shares}."
