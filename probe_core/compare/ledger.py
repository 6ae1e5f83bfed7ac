"""Keeps account of the noise that each of the target's tensors may hold with nothing being wrong."""

from probe_core.compare import noise
from probe_core.compare.arguments import MASK_FILL
from probe_core.compare.difference import Gauge, Measured, rms
from probe_core.numerics.dtypes import is_float
from probe_core.store.records import OPERATORS, Call, Tensor

UNRELATED = 0.5  # training drifts apart over its steps; values that differ by more were never the same
WIDE_KERNEL_ULPS = 16  # float32 kernels differ by this many roundings through their order of summation


def is_masked(tensor: Tensor) -> bool:
    """Beside a mask's fill value, any error in the other elements looks small."""
    summary = tensor.value and tensor.value.statistics
    return bool(summary and (summary.min or 0.0) <= MASK_FILL)


class Ledger:
    def __init__(self, gauge: Gauge) -> None:
        target, bench = gauge.target, gauge.bench
        self.target, self.bitwise = target, gauge.bitwise
        self.traced = target.manifest.traced and bench.manifest.traced
        self.floor = 0.0 if gauge.bitwise else noise.coarsest_rounding(target, bench)
        # Statistics may agree by luck, and a mask's fill value hides the error beside it, so noise fades slowly.
        self.fading = 0.0 if gauge.bitwise else 0.5 if target.manifest.task == bench.manifest.task == "tensor" else 0.9
        self.expected: dict[int, float] = {}  # by tensor
        self.level = 0.0  # the most so far, which stands in for `expected` where the flow of data is not known
        self._first_output = next((call.row for call in target.calls if call.kind == "module_output"), 0)
        self.open: set[int] = set()  # calls whose results are not accounted for
        self.outside: dict[int, list[Measured]] = {}  # by call: differing inputs from outside the step

    def noise_in(self, tensor: Tensor) -> float:
        """What is accounted for in a tensor that a call reads."""
        if not self.traced:
            return self.level
        if tensor.origin is None:  # another tool may have left out the call that made it
            return self.level if "dumped_by" in self.target.manifest.environment else 0.0
        origin = self.target.tensors[tensor.origin]
        known = self.expected.get(origin.row, 0.0)
        if tensor.layout.size < origin.layout.size and rms(tensor):  # a slice of small values may hold all the error
            known *= max(rms(origin) / rms(tensor), 1.0)
        return min(known, 1.0)

    def within(self, measured: Measured, expected: float, forward: bool) -> bool:
        found = measured.difference
        allowed = noise.limit(max(expected, found.rounding, self.floor), forward)
        if not is_float(measured.ours.layout.dtype) and not is_float(measured.theirs.layout.dtype):
            return not found.error or expected >= UNRELATED or (expected > 0 and self._made_unseen(measured.ours))
        return (found.size if forward else found.error) <= allowed

    def _made_unseen(self, tensor: Tensor) -> bool:
        """Whether a tensor at a border may hold indices that an unrecorded call picked among noisy values."""
        return (
            not self.traced
            and tensor.call >= self._first_output
            and self.target.calls[tensor.call].kind not in OPERATORS
        )

    def accounted(self, call: Call, measured: Measured) -> bool:
        """For a tensor that a call reads, or that passes a border."""
        ours, found = measured.ours, measured.difference
        from_outside = ours.origin is None or not self.traced
        if from_outside and self.target.manifest.step > 0 and not self.bitwise:
            may_drift = self.target.manifest.may_have_trained and is_float(ours.layout.dtype)
            state = call.phase != "forward" or (may_drift and found.error < UNRELATED)
            if state and (self.traced or call.kind in OPERATORS):
                return True  # an optimizer's or a cache's, which earlier steps left there
        computed_before = from_outside and call.kind in OPERATORS  # such as a table of sines
        return self.within(
            measured, self.noise_in(ours), call.phase in ("forward", "recompute") and not computed_before
        )

    def incoming(self, call: Call, measured: list[Measured]) -> tuple[float, bool]:
        """The noise on a call's inputs, and whether all that they differ by is accounted for."""
        inputs = {m.ours.row: m for m in measured if m.ours.role == "input"}
        worst, sound = 0.0, True
        for tensor in call.inputs:
            found = inputs.get(tensor.row)
            known = self.noise_in(tensor) if tensor.value or not self.traced else 0.0
            if found and is_masked(tensor) and self._may_be_open(call, tensor):
                sound = False
            elif found and self.accounted(call, found):
                settled = (
                    self.traced
                    and tensor.origin is not None
                    and self.target.tensors[tensor.origin].call not in self.open
                )
                known = max(found.difference.size, known if settled else min(known, self.floor * WIDE_KERNEL_ULPS))
            elif found:
                sound = False
                if tensor.origin is None or not self.traced:
                    self.outside.setdefault(call.row, []).append(found)
            worst = max(worst, known)
        return worst if call.inputs or self.traced else self.level, sound

    def _may_be_open(self, call: Call, tensor: Tensor) -> bool:
        """Whether an input comes from a call that is not accounted for; untraced, whether the last few were such."""
        if not self.traced:
            return not self.open.isdisjoint(range(call.row - 4, call.row))
        return tensor.origin is not None and self.target.tensors[tensor.origin].call in self.open

    def carry(self, call: Call, incoming: float) -> None:
        self.open.add(call.row)
        for tensor in call.results if self.traced else ():
            self.settle(call, tensor, noise.grown(max(incoming, self.floor), call, tensor))

    def settle(self, call: Call, result: Tensor, level: float) -> None:
        for before in call.inputs:  # a write to a part of a buffer leaves the rest as noisy as it was
            if before.storage == result.storage and before.origin is not None:
                whole = self.target.tensors[before.origin].layout
                if (whole.offset, whole.size) != (result.layout.offset, result.layout.size):
                    level = max(level, self.expected.get(before.origin, 0.0))
        self.expected[result.row] = level
        self.level = max(self.level, level)

    def back_from(self, origin: int | None) -> list[Call]:
        found: dict[int, Call] = {}
        waiting = [origin]
        while waiting:
            if (row := waiting.pop()) is not None:
                call = self.target.calls[self.target.tensors[row].call]
                if call.row in self.open and call.row not in found:
                    found[call.row] = call
                    waiting += [tensor.origin for tensor in call.inputs]
        return [found[row] for row in sorted(found)]
