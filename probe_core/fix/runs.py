"""Runs a job's target under one fix after another, and measures each run against the bench."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import orjson

from probe_core.capture.dumping import DumpOptions
from probe_core.capture.launch import launch
from probe_core.capture.plan import Plan, Plugin
from probe_core.errors import ProbeError
from probe_core.fix.distances import Distances, distances
from probe_core.fix.file import Fix
from probe_core.job.model import Job, SideName
from probe_core.pipeline.alignment import read_searched_step
from probe_core.pipeline.devices import turn
from probe_core.progress import say
from probe_core.rows import REAL, TEXT, WHOLE
from probe_core.store.manifest import Manifest

COLUMNS = {"run": WHOLE, "remedy": TEXT, "ops": TEXT, "modules": TEXT, "distance": REAL}
Start = Callable[[SideName, Plan], None]


def starter(job: Job, out: Path) -> Start:
    """Runs one side of the job as far as its last wanted step. The latest output of each side stays in `out`."""

    def start(side: SideName, plan: Plan) -> None:
        try:
            with turn(job, side):
                problems = launch(job.build_protected_command(side, out, side), plan, out / f"{side}.log").problems
        except ProbeError as error:
            raise type(error)(job.without_secrets(f"the {side}: {error}")) from None
        if problems:
            raise ProbeError(f"the {side}: {problems[0]}")

    return start


class Runs:
    """Building it runs the bench, unless that is a stored dump, and then the target as it is."""

    def __init__(
        self, job: Job, bench: Path | None, scratch: Path, start: Start, add_row: Callable[[Sequence[Any]], None]
    ) -> None:
        self.job, self.start, self.add_row = job, start, add_row
        self.dump, self.bench, self.count = scratch / "target", bench or scratch / "bench", 0
        self.base_plan = job.base_plan()
        if bench is None:
            say("running the bench")
            start("bench", self._plan(self.bench))
        if self.base_plan.steps is None:  # the target runs to the step that the bench's search chose
            searched = read_searched_step(self.bench)
            self.base_plan.steps = [searched.step if searched else 0]
            self.base_plan.ignore_optimizers = bool(searched and not searched.is_training)
        (census := scratch / "census").mkdir()
        self.unfixed = self.measure(
            Fix(), Plugin(name=f"{__package__}.watcher:Census", options={"folder": str(census)}, directory=census)
        )
        self.manifest = Manifest.read(next(self.dump.glob("step*/rank*")))
        self.calls: list[list[str]] = [call for file in census.iterdir() for call in orjson.loads(file.read_bytes())]

    def _plan(self, dump: Path) -> Plan:
        recorder = DumpOptions(ranks=self.job.ranks, level="modules").build_recorder(dump, self.base_plan.steps)
        recorder.name = f"{__package__}.watcher:Results"
        return self.base_plan.model_copy(update={"watchers": [recorder]}, deep=True)

    def measure(self, fix: Fix, *watchers: Plugin) -> Distances:
        shutil.rmtree(self.dump, ignore_errors=True)
        plan = self._plan(self.dump)
        plan.watchers += watchers
        plan.rewriters += fix.model_copy(update={"repeatable_ops": self.job.free_benchmark.repeatable_ops}).rewriters()
        self.start("target", plan)
        found, size = distances(self.dump, self.bench), len(fix.ops + fix.modules)
        self.count += 1
        self.add_row((self.count, fix.remedy if size else None, " ".join(fix.ops), " ".join(fix.modules), found.worst))
        fixed = f"{size} {'ops' if fix.ops else 'modules'} fixed ({fix.remedy})" if size else "nothing fixed"
        say(f"run {self.count}, {fixed}: the worst tensor is {found.worst:.2g} from the bench")
        return found
