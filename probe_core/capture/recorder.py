"""The watcher that writes a dump."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, get_args

import orjson

from probe_core.capture.arguments import Leaves, encode, tensors_of
from probe_core.capture.interfaces import Args, Ending, Framework, Kwargs, Op, Site, Watcher
from probe_core.capture.memory import Block, Memory, view_key
from probe_core.capture.patterns import PatternUsage, describe_step
from probe_core.capture.selection import Range, Selection, call_matches
from probe_core.numerics.statistics import statistics
from probe_core.progress import say
from probe_core.store.manifest import Manifest, Task
from probe_core.store.records import COMPUTING, Kind, Layout, Role
from probe_core.store.writer import StepWriter, as_stored


class Seen(NamedTuple):
    """A tensor at one moment."""

    role: Role
    slot: str
    layout: Layout
    block: Block
    origin: int | None
    value: int | None


class Pending(NamedTuple):
    """An operator call whose inputs are recorded."""

    site: Site
    op: Op
    kind: Kind
    args: str
    leaves: Leaves
    inputs: list[Seen]
    keep: bool


class Recorder(Watcher):
    def __init__(
        self,
        framework: Framework,
        step: int,
        rank: int,
        *,
        out: str,
        task: Task,
        steps: list[int] | None,
        ranks: list[int] | None,
        selection: dict[str, Any],
        budget: int | None,
    ) -> None:
        super().__init__(framework, step, rank)
        self.selection = Selection.model_validate(selection)
        self.task: Task = "tensor" if self.selection.tensors_for else task
        steps, ranks = steps or [step], ranks or list(range(framework.ranks()[1]))
        self.budget = float("inf") if budget is None else budget / len(steps) / len(ranks)
        manifest = Manifest(framework=framework.name, task=self.task, step=step, rank=rank, steps=steps, ranks=ranks)
        manifest.environment = framework.environment()
        manifest.only = self.selection.only
        self.narrowed = self.selection.leaves_out_calls
        self.traced = manifest.traced = not self.narrowed and not manifest.only
        sides: list[Role] = ["input"] if manifest.only == "inputs" else []
        roles = sides or [role for role in get_args(Role) if role != "input" or not manifest.only]
        self.measured: set[Role] = set() if self.selection.level == "structure" else set(roles)
        self.writer = StepWriter(Path(out), manifest)
        self.range = Range(self.selection.first, self.selection.last)
        self.pattern_usage = PatternUsage(self.selection)
        self.memory = Memory()
        self.modules: dict[str, Any] = {}
        self.signatures: set[Any] = set()
        self.over_budget = 0
        self.on_device: dict[int, object] = {}  # value -> statistics that are still there

    def before(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Pending | None:
        self.traced = self.traced and self.framework.sees_every_write()
        self.pattern_usage.operator_calls.add((site.module, op.name))
        if self.narrowed and not self._wants(site, op.name, True):
            return None
        bound, leaves = op.bind(args, kwargs), Leaves()
        encoded = orjson.dumps({name: encode(x, name, leaves, self.framework) for name, x in bound.items()}).decode()
        kind = op.kind_of(bound)
        keep = self._keeps(site, op.name, leaves if kind in COMPUTING else None)
        fresh = keep and kind in COMPUTING  # replay needs the true inputs, whoever has written to them
        inputs = [
            self._see("input", slot, tensor, slot.partition(".")[0] not in op.ignores, keep, fresh)
            for slot, tensor in leaves
        ]
        return Pending(site, op, kind, encoded, leaves, inputs, keep)

    def after(self, kept: Pending, result: Any) -> Any:
        site, op, kind, encoded, leaves, inputs, keep = kept
        returned = tensors_of(result, self.framework)
        if kind == "view":
            outputs = [self._see("output", slot, tensor, True, keep) for slot, tensor in returned]
            self._record(site, kind, op.name, encoded, inputs + outputs)
            return result
        results: list[tuple[Role, str, Any]] = [("output", slot, tensor) for slot, tensor in returned]
        if op.writes:
            handed_back = {id(tensor) for _, tensor in returned}
            written = [(slot, t) for slot, t in leaves if slot.partition(".")[0] in op.writes]
            results += [("written", slot, tensor) for slot, tensor in written if id(tensor) not in handed_back]
        changed = [self.memory.block(self.framework.storage(tensor)) for _, _, tensor in results]
        if keep and kind in COMPUTING:
            for seen, (slot, tensor) in zip(inputs, leaves, strict=True):
                if seen.value is not None and seen.block not in changed and self._altered(tensor, seen):
                    results.append(("written", slot, tensor))
                    changed.append(seen.block)
        # A collective ends later, and fresh buffers are what kernels outside the dispatcher write to.
        settled = kind in COMPUTING and any(seen.value is not None for seen in inputs)
        for block in changed:
            block.written(settled)
        outputs = [self._see(role, slot, tensor, kind in COMPUTING, keep) for role, slot, tensor in results]
        for row, block in enumerate(changed, self.writer.tensors + len(inputs)):
            block.origin = row
        self._record(site, kind if results else "read", op.name, encoded, inputs + outputs)
        return result

    def meet(self, site: Site, modules: Iterable[tuple[str, Any]]) -> None:
        for path, module in modules:
            self.modules[path] = module
            parameters, buffers = self.framework.weights(module)
            first = self.writer.tensors
            groups: dict[Role, Leaves] = {"parameter": list(parameters.items()), "buffer": list(buffers.items())}
            for row, seen in enumerate(self._note(site._replace(module=path), "weights", module, groups), first):
                if seen.origin is None:
                    seen.block.origins[seen.layout.offset] = row
            self._follow(path, type(module).__name__, list(parameters.items()), "parameter")

    def enter(self, site: Site, module: Any, args: Args, kwargs: Kwargs) -> None:
        leaves = tensors_of(args, self.framework) + tensors_of(kwargs, self.framework)
        self._note(site, "module_input", module, {"input": leaves})
        self._follow(site.module, type(module).__name__, [(f"input.{slot}", t) for slot, t in leaves], "output")

    def leave(self, site: Site, module: Any, output: Any, depth: int) -> None:
        leaves = tensors_of(output, self.framework)
        self._note(site, "module_output", module, {"output": leaves})
        self._follow(site.module, type(module).__name__, [(f"output.{slot}", t) for slot, t in leaves], "output")

    def save(self, site: Site, name: str, value: Any) -> None:
        leaves = tensors_of(value, self.framework)
        keep = self.task == "tensor"
        self._record(site, "saved", name, "{}", [self._see("output", *leaf, True, keep, True) for leaf in leaves])
        self._follow(site.module, name, [(f"{name}.{slot}", tensor) for slot, tensor in leaves], "output")

    def updated(self, site: Site) -> None:
        for path, module in self.modules.items():
            parameters, _ = self.framework.weights(module)
            self._note(site._replace(module=path), "update", module, {"parameter": list(parameters.items())})

    def end(self, ending: Ending) -> None:
        if not ending.happened:
            self.writer.discard()
            return
        summaries = self.framework.fetch_statistics(list(self.on_device.values()))
        for value, summary in zip(self.on_device, summaries, strict=True):
            self.writer.set_statistics(value, summary)
        manifest = self.writer.manifest
        unmatched = self.pattern_usage.describe_unmatched(describe_step(self))
        manifest.loss_scaled, manifest.notes = ending.loss_scaled, unmatched + self.framework.notes()
        manifest.environment, manifest.summary = self.framework.environment(), ending.summary
        manifest.traced = self.traced and self.framework.sees_every_write()
        if self.over_budget:
            manifest.notes.append(
                f"The byte budget of {self.budget / 2**20:.0f} MiB for each step and rank ran short: "
                f"{self.over_budget:,} calls have statistics only. "
                "Tensors were kept for the first call of each signature while they fit."
            )
        self.writer.close(ending.unfinished)
        for message in unmatched:
            say(message)

    def _wants(self, site: Site, op: str, operator: bool) -> bool:
        wanted = self.selection.wants(site.phase, site.module, op if operator else None)
        return self.range.holds(site.module, op) and wanted and not (operator and self.selection.level != "all")

    def _keeps(self, site: Site, op: str, inputs: Leaves | None) -> bool:
        """Whether a call's tensors are stored. Half of the budget is saved for the first call of each signature."""
        if self.task != "tensor":
            return False
        if (chosen := self.selection.tensors_for) and not any(call_matches(site.module, op, p) for p in chosen):
            return False
        if self.budget == float("inf"):
            return True
        layouts = [self.framework.layout(tensor) for _, tensor in inputs or ()]
        signature = op, *(layout[:3] for layout in layouts)
        first = inputs is not None and signature not in self.signatures
        self.signatures.add(signature)
        keep = self.writer.tensor_bytes < (self.budget if first else self.budget / 2)
        self.over_budget += not keep and inputs is not None
        return keep

    def _note(self, site: Site, kind: Kind, owner: Any, groups: dict[Role, Leaves]) -> list[Seen]:
        """Record tensors that pass a module's border."""
        name = owner if isinstance(owner, str) else type(owner).__name__
        self.pattern_usage.module_calls.add((site.module, name))
        if kind in ("weights", "update", "gradient"):
            wanted = any(groups.values()) and (not self.narrowed or self.selection.wants(site.phase, site.module, None))
            if not wanted or not self.range.begun or self.range.ended:
                return []
        elif self.narrowed and not self._wants(site, name, False):
            return []
        keep = self._keeps(site, name, None)
        tensors = [self._see(role, *leaf, True, keep) for role, leaves in groups.items() for leaf in leaves]
        self._record(site, kind, name, "{}", tensors)
        return tensors

    def _follow(self, module: str, name: str, leaves: Leaves, role: Role) -> None:
        def arrived(slot: str, site: Site, gradient: Any) -> None:
            self._note(site._replace(module=module), "gradient", name, {role: [(slot, gradient)]})

        if self.selection.level != "structure" and self.selection.wants("backward", module, None):
            for slot, tensor in leaves:
                self.framework.on_gradient(self, tensor, functools.partial(arrived, slot))

    def _see(self, role: Role, slot: str, tensor: Any, read: bool, keep: bool, fresh: bool = False) -> Seen:
        layout, block = self.framework.layout(tensor), self.memory.block(self.framework.storage(tensor))
        value = None
        if read and role in self.measured:
            key = view_key(layout), keep
            value = block.values.get(key) if not fresh and block.settled and self.traced else None
            if value is None and (value := self._measure(tensor, layout, keep, not block.settled)) is not None:
                block.values[key] = value
        return Seen(role, slot, layout, block, block.origins.get(layout.offset, block.origin), value)

    def _measure(self, tensor: Any, layout: Layout, keep: bool, is_volatile: bool) -> int | None:
        hashed = keep or self.task == "checksum"
        if not hashed and (pending := self.framework.begin_statistics(tensor)) is not None:
            self.on_device[value := self.writer.reserve_value()] = pending
            return value
        if (array := self.framework.host(tensor)) is None:
            return None
        stored = array if self.task == "checksum" else as_stored(array, layout)  # a checksum ignores the layout
        if is_volatile and keep:  # an asynchronous collective may write to it between the hash and the file
            stored = stored.copy()
        repeats = array.size // stored.size if stored.size else 1
        if hashed:
            return self.writer.add_value(stored, layout.dtype, repeats, keep)
        return self.writer.set_statistics(self.writer.reserve_value(), statistics(stored, repeats))

    def _altered(self, tensor: Any, seen: Seen) -> bool:
        """Whether a kernel wrote to an input that it had no right to."""
        array = self.framework.host(tensor)
        return array is not None and not self.writer.holds(seen.value, as_stored(array, seen.layout), seen.layout.dtype)

    def _record(self, site: Site, kind: Kind, op: str, args: str, tensors: list[Seen]) -> None:
        call = self.writer.calls
        rows = [
            (row, call, role, slot, *layout, block.number, origin, value)
            for row, (role, slot, layout, block, origin, value) in enumerate(tensors, self.writer.tensors)
        ]
        position, phase, module, node, source, file = site
        self.writer.add_call((call, position, kind, phase, module, op, node, source, file, args), rows)
