"""Runs chosen calls in float32 or on the CPU, and hands their results back in the dtype that the program expects."""

from collections.abc import Sequence
from typing import Any

from probe_core.capture.arguments import encode
from probe_core.capture.interfaces import Args, Framework, Kwargs, Op, Site
from probe_core.capture.selection import Filter
from probe_core.capture.session import SESSIONS
from probe_core.errors import describe
from probe_core.free_benchmark.calls import Call, Place, Results, Unchecked, mapped
from probe_core.free_benchmark.options import Remedy
from probe_core.free_benchmark.tensors import FLOAT32, ON_CPU, Setting, tensors_for
from probe_core.progress import say
from probe_core.store.records import Layout

SETTINGS: dict[Remedy, Setting] = {"float32": FLOAT32, "cpu": ON_CPU, "float64": Setting("float64", on_cpu=True)}
_NOT_REPEATABLE = (
    "may have hidden state, so its first call with each set of dtypes is not fixed: that call shows the output dtypes. "
    "If it has no state, add it to repeatable_ops"
)


class Fixed:
    def __init__(
        self,
        framework: Framework,
        *,
        remedy: Remedy,
        steps: list[int] | None = None,
        ranks: list[int] | None = None,
        repeatable_ops: Sequence[str] = (),
        **scope: Any,
    ) -> None:
        self.framework, self.tensors, self.setting = framework, tensors_for(framework), SETTINGS[remedy]
        self.scope, self.steps, self.ranks = Filter(**scope), steps, ranks
        self.repeatable_ops = repeatable_ops
        self._outputs: dict[object, dict[Place, Layout]] = {}  # of the ordinary kernel, by the kinds of its arguments
        self._warnings: set[str] = set()

    def applies(self, site: Site, op: Op) -> bool:
        return (
            op.kind == "compute"
            and self.scope.wants(site.phase, site.module, op.name)
            and (self.ranks is None or self.framework.ranks()[0] in self.ranks)
            and (self.steps is None or any(s.step in self.steps for s in SESSIONS if s.adapter is self.framework))
        )

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        call = Call.of(self.tensors, op, args, kwargs)
        if not self._changes(call):
            return call.invoke()
        signature = self._get_signature(call)
        if signature not in self._outputs and not self.tensors.is_repeatable(op, self.repeatable_ops):
            self._warn_once(op, _NOT_REPEATABLE)
            result = call.invoke()
            self._outputs[signature] = self._get_layouts(call.results(result))
            return result
        try:
            if obstacle := call.obstacle(self.setting):
                raise Unchecked(obstacle)
            if signature not in self._outputs:  # only the kernel knows the dtypes of its outputs
                self._outputs[signature] = self._run_on_copies(call)
            outputs, wide = self._outputs[signature], call.copied(self.setting)
            returned = wide.invoke()
        except Exception as error:
            result = call.invoke()  # if the fault is the program's, it gets its own error
            self._warn_once(op, f"is not fixed: {error if isinstance(error, Unchecked) else describe(error)}")
            return result
        given = {id(wide.inputs[slot]): tensor for slot, tensor in call.inputs.items()}
        for slot, tensor in call.inputs.items():
            if call.writes(slot) or not self.tensors.is_builtin(op):
                self._write_back(tensor, wide.inputs[slot], call.writes(slot))

        def narrowed(slot: str, value: Any) -> Any:
            if id(value) in given or not isinstance(value, self.framework.tensor_type):
                return given.get(id(value), value)
            layout = outputs.get(Place(slot or "0")) or outputs[Place("0")]
            return self.tensors.copy(value, layout.dtype, layout.device)

        return mapped(returned, narrowed)

    def _changes(self, call: Call) -> bool:
        """Whether the remedy makes a difference to the call. Random draws stay as they are."""
        widens = any(self.setting.widened(layout.dtype) != layout.dtype for layout in call.floats.values())
        moves = self.setting.on_cpu and any(layout.device != "cpu" for layout in call.read.values())
        return (widens or moves) and call.op.kind_of(call.bound) == "compute"

    def _write_back(self, tensor: Any, wide: Any, declared: bool) -> None:
        """A vendor's operator may write to its arguments without saying so."""
        layout = self.framework.layout(tensor)
        if declared or not self.tensors.equal(tensor, self.tensors.copy(wide, layout.dtype, layout.device)):
            self.tensors.write(tensor, wide)

    def _get_signature(self, call: Call) -> tuple[str, str]:
        """Equal for calls whose outputs have the same dtypes and devices."""

        def describe_argument(slot: str, value: Any) -> Any:
            if layout := call.layouts.get(slot):
                return layout.dtype, layout.device, len(layout.shape)
            return type(value) if type(value) in (int, float) else encode(value, slot, [], self.framework)

        return call.op.name, repr(mapped(call.arguments, describe_argument))

    def _run_on_copies(self, call: Call) -> dict[Place, Layout]:
        """Run the unfixed kernel for the layouts of its results, and restore the generators that it draws from."""
        with self.framework.unwatched():
            restore_generators = None if self.tensors.is_builtin(call.op) else self.tensors.generators(call.bound)
            try:
                return self._get_layouts(call.copied().run())
            finally:
                if restore_generators:
                    restore_generators()

    def _get_layouts(self, results: Results) -> dict[Place, Layout]:
        return {place: self.framework.layout(tensor) for place, tensor in results.items()}

    def _warn_once(self, op: Op, message: str) -> None:
        if (warning := f"{op.name} {message}") not in self._warnings:
            self._warnings.add(warning)
            say(warning)
