"""Gives each kernel culprit a standalone reproducer, shrunk on the target's own back end. Imports no torch."""

import contextlib
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probe_core.capture.dumping import DumpOptions, dump_command
from probe_core.capture.launch import Command
from probe_core.cases.case import Case, Tensor
from probe_core.cases.files import write_json
from probe_core.cases.recipes import Recipe
from probe_core.cases.shrink import shrink
from probe_core.cases.sides import (
    MINDSPORE,
    REFERENCE,
    Grade,
    Runs,
    ask_objection,
    backend_inside,
    backend_side,
    module_for,
    reference_side,
)
from probe_core.errors import ProbeError
from probe_core.numerics.dtypes import epsilon
from probe_core.process import create_temporary_directory
from probe_core.report.result import Culprit, Result
from probe_core.worker import Worker

FOLDER = "reproducers"
SHRINKING_SECONDS = 30.0  # for each culprit
CALL_SECONDS = 600.0
RUNS = (2, 16)  # a fault that does not show in the first number of runs gets the second
CLEAR_SCORE = 2.0  # a shrunk case must miss its limit this clearly, or rounding luck could decide
_SCRIPT = "probe_core.cases.script"


def write_reproducers(
    result: Result, dump: Path, out: Path, command: Command, setup: Path | None, references: Sequence[Path] = ()
) -> Result:
    """Set `reproducer` for each kernel culprit. Where that cannot be done, a note says why."""
    result = result.model_copy(deep=True)
    culprits = [culprit for culprit in result.culprits if culprit.cause == "kernel" and culprit.op]
    if not culprits:
        return result
    first, last = culprits[0], max(culprit.step for culprit in culprits)
    if (module := module_for(first.op or "")) == MINDSPORE or setup:
        backend = backend_side(setup and setup.absolute(), command.cwd or Path.cwd(), command.env, module)
    else:
        backend = backend_inside(command, last, first.rank)
    with reference_side(references) as reference, backend:
        for number, culprit in enumerate(culprits, 1):
            bench = _Bench(backend, reference)
            try:
                case = bench.locate(culprit, dump.absolute(), command)
                folder = Path(FOLDER, f"{number}-{case.folder}")
                file, caveat = bench.reproduce(case, culprit, out.absolute() / folder)
                culprit.reproducer = str(folder / file)
                result.notes += [f"The reproducer of {culprit.title} {caveat}."] if caveat else []
            except ProbeError as error:
                result.notes.append(f"{culprit.title} has no reproducer: {error}")
    return result


def _widened(case: Case) -> Case:
    def widen(tensor: Tensor) -> Tensor:
        if epsilon(tensor.layout.dtype) <= epsilon("float32") or tensor.layout.dtype == "complex32":
            return tensor
        values = tensor.values()
        return Tensor(tensor.layout._replace(dtype="float32"), None if values is None else values.astype(np.float32))

    return dataclasses.replace(case, inputs={slot: widen(tensor) for slot, tensor in case.inputs.items()})


class _Bench:
    """The work on one culprit."""

    def __init__(self, backend: Worker, reference: Worker) -> None:
        self.backend, self.reference = backend, reference
        self.switches: dict[str, Any] = {}  # of the dumped run
        self.trouble: str | None = None  # why the back end last gave no results

    def locate(self, culprit: Culprit, dump: Path, command: Command) -> Case:
        """If the dump lacks the call's tensors, the command runs once more, to dump that one operator."""
        with contextlib.suppress(ProbeError):
            case = self._recorded(dump, culprit)
            if not any(isinstance(tensor.data, Recipe) for tensor in case.inputs.values()):
                return case
        self.backend.stop()  # it may hold the accelerator
        with create_temporary_directory() as scratch:
            narrow = {"ops": [culprit.op], "modules": [culprit.module], "phases": [culprit.phase]}
            options = DumpOptions.model_validate({**narrow, "steps": [culprit.step], "ranks": [culprit.rank]})
            plan = options.plan(folder := Path(scratch, "dump").resolve()).model_copy(update={"stop": True})
            dump_command(command, plan, folder, Path(scratch, "log"))
            return self._recorded(folder, culprit.model_copy(update={"call": None}))

    def _recorded(self, dump: Path, culprit: Culprit) -> Case:
        found: tuple[Case, dict[str, Any]] = self.reference.call(f"{_SCRIPT}:locate", dump, culprit)
        case, self.switches = found
        return case

    def reproduce(self, case: Case, culprit: Culprit, folder: Path) -> tuple[str, str | None]:
        """Returns the file to run, and what falls short. MindSpore's kernels get a case and no script."""
        recorded = {place: tensor for place, tensor in case.results.items() if tensor.data is not None}
        runs, widen = Runs([recorded], [1]), None
        scripted = module_for(case.op) != MINDSPORE
        if reason := self._objection(case):
            if not scripted:
                raise ProbeError(reason)
            widen = self._runs(_widened(case), 1) is not None
            caveat = "has no CPU reference: it compares the kernel with its own " + (
                "float32 result" if widen else "first run"
            )
        elif smallest := self._shrunk(case):
            (case, runs), caveat = smallest, None
        elif self._grade(case, runs).verdict == "fail":
            caveat = f"is not shrunk. The call failed in the training; alone, {self.trouble or 'it passed'}"
        else:
            caveat = "may pass: against float64, its call was within tolerance each time"
        shutil.rmtree(folder, ignore_errors=True)
        if scripted:
            self.reference.call(f"{_SCRIPT}:write", case, runs, self.switches, culprit, folder, widen, caveat)
        folder.mkdir(parents=True, exist_ok=True)
        written, *_ = write_json(dataclasses.replace(case, results={}), folder / "call", text=False)
        return "reproduce.py" if scripted else written.name, caveat

    def _objection(self, case: Case) -> str | None:
        return ask_objection(self.reference, case, CALL_SECONDS)

    def _runs(self, case: Case, count: int) -> Runs | None:
        """None unless the kernel gives results."""
        try:
            runs: Runs = self.backend.call(f"{module_for(case.op)}:run", case, case.device, count, seconds=CALL_SECONDS)
        except ProbeError as error:
            runs = Runs([], [], error=str(error))
        self.trouble = runs.error and f"it did not run: {runs.error}"
        return None if runs.error else runs

    def _grade(self, case: Case, runs: Runs) -> Grade:
        grade: Grade = self.reference.call(f"{REFERENCE}:grade", case, runs, self.switches, False, seconds=CALL_SECONDS)
        return grade

    def _shrunk(self, case: Case) -> tuple[Case, Runs] | None:
        """The smallest case that fails, with the runs that showed it. None if even this one does not fail."""
        failures: list[tuple[Runs, float]] = []

        def fails(candidate: Case) -> bool:
            runs = self._runs(candidate, count)
            verdict, score, *_ = self._grade(candidate, runs) if runs else Grade("unchecked")
            if runs and verdict == "fail" and (not failures or (score or 0) >= min(failures[0][1], CLEAR_SCORE)):
                failures[1:] = [(runs, score or 0)]
                return True
            return False

        for count in RUNS:  # noqa: B007 (`fails` reads it)
            if fails(case):
                return shrink(case, lambda c: not self._objection(c), fails, SHRINKING_SECONDS), failures[-1][0]
        return None
