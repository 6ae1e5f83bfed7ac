"""Writes cases while a training runs.

Each call is on disk before its kernel starts, as an unfinished case that is removed when the kernel returns. So a
kernel that raises or crashes leaves its own inputs behind, also when an earlier call of that signature went well.
"""

import dataclasses
import shutil
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from probe_core.capture.arguments import Leaves, encode, tensors_of
from probe_core.capture.interfaces import Args, Ending, Framework, Kwargs, Op, Site, Watcher
from probe_core.capture.patterns import describe_step
from probe_core.cases import shelf
from probe_core.cases.case import Case, NotRunnable, Origin, Tensor
from probe_core.cases.files import write_json
from probe_core.cases.keep import check_plain, kept
from probe_core.cases.options import UNFINISHED, CaseOptions
from probe_core.errors import ProbeError
from probe_core.progress import say
from probe_core.store.records import COMPUTING
from probe_core.store.writer import RESERVE_BYTES


class Running(NamedTuple):
    key: str
    first: Case | None  # with copies of its inputs, if the signature is new
    written: Leaves  # the inputs that the operator changes
    files: list[Path]


class CaseWriter(Watcher):
    def __init__(self, framework: Framework, step: int, rank: int, *, out: str, options: dict[str, Any]) -> None:
        super().__init__(framework, step, rank)
        self.root, self.options = Path(out), CaseOptions.model_validate(options)
        self.lock = FileLock(self.root / ".probe-counts")  # all steps and ranks share the cases
        self.paths: dict[str, Path] = {}
        self.uncounted: Counter[str] = Counter()
        self.running: set[str] = set()  # a signature that has raised stays here, and leaves no second case
        self.printed: set[str] = set()
        self.operator_names: set[str] = set()

    def before(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Running | None:
        bound, leaves = op.bind(args, kwargs), Leaves()
        self.operator_names.add(op.name)
        if (kind := op.kind_of(bound)) not in COMPUTING or not self.options.wants(op.name):
            return None
        arguments = {name: encode(value, name, leaves, self.framework) for name, value in bound.items()}
        printing = self.options.data == "print"
        try:
            inputs = {
                slot: self._see(t, not printing and slot.partition(".")[0] not in op.ignores) for slot, t in leaves
            }
        except NotRunnable:
            return None
        where = {name: getattr(site, name) for name in ("module", "phase", "position", "source")}
        origin = Origin(step=self.step, rank=self.rank, **where)
        case = Case(op.name, arguments, inputs, random=kind == "random", origin=origin)
        if printing:
            if case.key not in self.printed:
                self.printed.add(case.key)
                say(case.signature)
            return None
        written = [(slot, tensor) for slot, tensor in leaves if slot.partition(".")[0] in op.writes]
        return self._begin(kept(case, self.options), written)

    def after(self, running: Running, result: Any) -> Any:
        if running.first and (outputs := tensors_of(result, self.framework)) + running.written:
            returned = {id(tensor) for _, tensor in outputs}
            places = [(("output", slot), tensor) for slot, tensor in outputs]
            places += [(("written", slot), tensor) for slot, tensor in running.written if id(tensor) not in returned]
            self._store(running.first, places)
        elif running.key in self.paths:
            self.uncounted[running.key] += 1
        for file in running.files:
            file.unlink()
        if running.files:
            self.running.discard(running.key)
        return result

    def end(self, ending: Ending) -> None:
        for message in (
            self.options.describe_unmatched(self.operator_names, describe_step(self)) if ending.happened else ()
        ):
            say(f"cases: {message}")
        for key, calls in (+self.uncounted).items():
            with self.lock:
                shelf.add_calls(self.paths[key], calls)

    def _see(self, tensor: Any, read: bool) -> Tensor:
        check_plain(layout := self.framework.layout(tensor))
        values = self.framework.host(tensor) if read else None
        if read and values is None:
            raise NotRunnable("its values cannot be read")
        return Tensor.of(layout, values)

    def _begin(self, case: Case, written: Leaves) -> Running:
        key, first, files = case.key, None, []
        if key not in self.paths:
            first = dataclasses.replace(case, inputs={slot: tensor.copy() for slot, tensor in case.inputs.items()})
            self.root.mkdir(parents=True, exist_ok=True)
            if (disk := shutil.disk_usage(self.root)).free < min(RESERVE_BYTES, disk.total // 10):
                raise ProbeError(f"the disk is too full for more cases ({disk.free >> 20} MiB free)")
        if key not in self.running:
            self.running.add(key)
            name = f"{UNFINISHED}step{self.step}-rank{self.rank}-{case.name}"
            (self.root / case.folder).mkdir(exist_ok=True)
            files = write_json(case, self.root / case.folder / name, text=False)
        return Running(key, first, written, files)

    def _store(self, case: Case, places: list[tuple[tuple[str, str], Any]]) -> None:
        try:
            results = {place: self._see(tensor, self.options.outputs) for place, tensor in places}
        except NotRunnable:
            return
        with self.lock:
            path = shelf.written(case, self.root)
            self.uncounted[case.key] += path is not None
            whole = kept(dataclasses.replace(case, results=results), self.options)
            self.paths[case.key] = path or shelf.write(whole, self.root, self.options)
