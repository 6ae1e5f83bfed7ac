"""Dumps a command, or a region of this program."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeInt

from probe_core import folders
from probe_core.capture.boot import ADAPTERS
from probe_core.capture.launch import Command, Ran, launch
from probe_core.capture.plan import Plan, Plugin
from probe_core.capture.selection import Selection
from probe_core.errors import UsageError
from probe_core.settings import number_range, numbers
from probe_core.store.manifest import Task

SAME_DRAWS = Plugin(name="probe_core.capture.session:same_draws")
Numbers = Annotated[list[NonNegativeInt], BeforeValidator(numbers), Field(min_length=1)]


class DumpOptions(Selection):
    task: Task = Field("tensor", description="Whole tensors; their statistics; or statistics and a checksum.")
    steps: Numbers = Field([0], description="Steps, counted from 0, as in 0,2,10-12.")
    ranks: Numbers | None = Field(None, description="Ranks, written like steps. The default is all.")
    tokens: Annotated[tuple[int, int], BeforeValidator(number_range)] | None = Field(
        None, description="In generation: the first and last call of the model, counted from 0, as in 3-5."
    )
    budget: ByteSize | None = Field(None, description="Bytes of tensors for the whole dump, as in 20GiB.")

    def build_recorder(self, out: Path, steps: list[int] | None) -> Plugin:
        options = self.model_dump(include={"task", "ranks", "budget"}) | {"out": str(out), "steps": steps}
        options["selection"] = self.model_dump(include=set(Selection.model_fields))
        return Plugin(name="probe_core.capture.recorder:Recorder", options=options, directory=out)

    def plan(self, out: Path) -> Plan:
        recorder = self.build_recorder(out, self.steps)
        return Plan(watchers=[recorder], steps=self.steps, ranks=self.ranks, tokens=self.tokens)


def dump_command(command: Command, plan: Plan, out: Path, log: Path | None = None) -> Ran:
    """`plan` holds a recorder that writes to `out`."""
    with folders.claim(out):
        try:
            return launch(command, plan, log)
        finally:
            if any(out.glob("step*/rank*/journal*")):
                from probe_core.store.writer import seal_abandoned

                seal_abandoned(out)


@contextlib.contextmanager
def dump_region(out: Path, options: DumpOptions) -> Iterator[None]:
    from probe_core.capture.session import Session
    from probe_core.store.writer import step_folder

    adapters = [adapter for framework, adapter in ADAPTERS.items() if framework in sys.modules]
    if not adapters:
        raise UsageError("import torch or mindspore before `with probe_core.dump(...)`")
    if len(options.steps) > 1:
        raise UsageError("a region is one step: give `steps` one number")
    plan, (step,) = options.plan(folders.create(out)), options.steps
    sessions = [Session(plan, adapter, region=step) for adapter in adapters]
    own = step_folder(out, step, max(session.adapter.ranks()[0] for session in sessions))
    for entry in [own] if own.exists() else out.iterdir():
        if entry == own or not (entry.is_dir() and entry.name.removeprefix("step").isdigit()):
            raise folders.refuse(out, str(entry.relative_to(out)))
    unfinished = None
    try:
        for session in sessions:
            session.open()
        yield
    except BaseException as error:
        unfinished = f"the program failed with {type(error).__name__}"
        raise
    finally:
        for session in reversed(sessions):
            session.end(unfinished)
            session.close()
