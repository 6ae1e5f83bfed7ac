"""Judges the weights, their gradients and their updates, which noise affects in ways of its own."""

from probe_core.compare import noise
from probe_core.compare.difference import Gauge, Measured, rms
from probe_core.compare.ledger import UNRELATED, Ledger
from probe_core.store.records import Call

SAMPLE = 4099  # elements of a parameter, enough to tell a majority


class Parameters:
    def __init__(self, gauge: Gauge, ledger: Ledger, resumed: bool) -> None:
        """`resumed`: an earlier step was compared, and has answered for what this one starts from."""
        self.target, self.gauge, self.ledger, self.resumed = gauge.target, gauge, ledger, resumed
        self.trained = self.target.manifest.may_have_trained and any(
            call.phase != "forward" for call in self.target.calls
        )
        self.differing: list[Measured] = []  # from the start
        self.drift = 0.0  # over the steps before
        self._largest_gradient = 0.0
        self._parameters: dict[tuple[str, str, str], Measured] = {}  # by kind, module and name

    def sound(self, call: Call, measured: Measured) -> bool:
        """Takes the next parameter or buffer. One that differs from the start is listed, and counts as sound."""
        self._parameters[call.kind, call.module, measured.ours.slot] = measured
        if call.kind == "update":
            return self._sound_update(call, measured)
        if call.kind == "gradient":
            return self._sound_gradient(call, measured)
        self._weight(measured)
        return True

    def _sound_gradient(self, call: Call, measured: Measured) -> bool:
        """A bias ahead of a norm or a softmax has a gradient of pure noise."""
        ours, theirs, found = measured
        self._largest_gradient = max(self._largest_gradient, rms(theirs))
        if len(ours.layout.shape) < 2 and self._largest_gradient and not self.gauge.bitwise:
            found = found._replace(error=found.error * min(4 * rms(theirs) / self._largest_gradient, 1.0))
        return self.ledger.accounted(call, Measured(ours, theirs, found))

    def _weight(self, measured: Measured) -> None:
        ours, found = measured.ours, measured.difference
        if self.resumed or self.trained:  # a bias may be all noise, a matrix is not
            sound = self.resumed or found.error < UNRELATED or len(ours.layout.shape) < 2
            self.drift = max(self.drift, found.error if len(ours.layout.shape) > 1 else 0.0)
        else:
            sound = (
                self.ledger.within(measured._replace(difference=found._replace(peak=4 * found.peak)), 0.0, True)
                if ours.role == "parameter"
                else self.ledger.within(measured, 0.0, False)
            )
        if not sound:
            self.differing.append(measured)
        self.ledger.expected[ours.row] = found.size
        self.ledger.level = max(self.ledger.level, found.size if len(ours.layout.shape) > 1 or not sound else 0.0)

    def _sound_update(self, call: Call, after: Measured) -> bool:
        """Adam moves an element whose gradient is mere noise by a full step either way, so only a majority counts."""
        origin = after.ours.origin
        if self.ledger.traced and (origin is None or self.target.tensors[origin].call not in self.ledger.open):
            return True
        before, gradient = (
            self._parameters.get((kind, call.module, after.ours.slot)) for kind in ("weights", "gradient")
        )
        if not (before and gradient and before.difference.metrics and after.difference.metrics):
            return not self.gauge.bitwise or not after.difference.error or self.ledger.level > 0
        arrays = [array for m in (before, after) for array in self.gauge.values(m.ours, m.theirs)]
        ours_before, theirs_before, ours, theirs = (a.flat[:: 1 + a.size // SAMPLE].astype(complex) for a in arrays)
        allowed = noise.limit(max(gradient.difference.size, self.ledger.floor), False) * abs(theirs - theirs_before)
        allowed += abs(ours_before - theirs_before) + 4 * after.difference.rounding * abs(theirs)
        return bool((abs(ours - theirs) > allowed).sum() <= ours.size / 2)
