"""Collects what one step does: its phases, its loss and whether it changes a weight."""

from collections.abc import Iterable
from typing import Any

import xxhash

from probe_core.capture.interfaces import Framework
from probe_core.capture.trainers import find_trainer_step
from probe_core.numerics.lanes import pieces
from probe_core.step_summary import StepSummary


class StepActivity:
    def __init__(self, framework: Framework, step: int, previous: StepSummary | None = None) -> None:
        self._framework, self._step = framework, step
        self._training_index = previous.training_index + ("backward" in previous.phases) if previous else 0
        self._earlier_skipped_count = previous.skipped_count if previous else 0
        self.is_skipped = False  # by a gradient scaler
        self.has_initial_weights = not previous or (previous.has_initial_weights and not previous.weights_changed)
        self.phases: set[str] = set()
        self.learning_rates: list[float] = []
        self.weights_changed = False
        self._weights: dict[int, tuple[Any, Any]] = {}  # by id: the tensor, and its checksum before the update
        self._ignores_zero_sign = True
        self._host_losses: list[float] = []
        self._device_losses: list[tuple[object, float]] = []  # pending statistics, and the loss scale
        self._trainer_step: tuple[str, int] | None = None

    def record_loss(self, tensor: Any, scale: float = 1.0) -> None:
        """Add a tensor with one element to the step's loss, without waiting for its device."""
        if (pending := self._framework.begin_statistics(tensor)) is not None:
            self._device_losses.append((pending, scale))
        elif (array := self._framework.host(tensor)) is not None:
            self._host_losses.append(float(array.reshape(()).real) / scale)

    def record_trainer_step(self) -> None:
        """Call this from inside the training loop."""
        self._trainer_step = self._trainer_step or find_trainer_step()

    def record_weights(self, tensors: Iterable[Any], has_zero_rate: bool = True) -> None:
        """Remember the checksums of weights that may be updated next.

        An update with a learning rate of 0 turns -0.0 into 0.0. With `has_zero_rate`, a slower checksum ignores that.
        """
        if not self._weights:
            self._ignores_zero_sign = has_zero_rate
        for tensor in () if self.weights_changed else tensors:
            if id(tensor) not in self._weights:
                self._weights[id(tensor)] = tensor, self._begin_checksum(tensor)

    def check_weights(self) -> None:
        """Set `weights_changed` if a weight differs from what `record_weights` saw."""
        weights, self._weights = self._weights.values(), {}
        device_pairs = []
        for tensor, before in weights:
            if (after := self._begin_checksum(tensor)) is None or before is None:
                continue
            if not isinstance(before, int) and not isinstance(after, int):
                device_pairs.append((before, after))
            elif isinstance(before, int) and isinstance(after, int) and before != after:
                self.weights_changed = True
                return
        if device_pairs and self._framework.compare_checksums(device_pairs):
            self.weights_changed = True

    def _begin_checksum(self, tensor: Any) -> object | None:
        """Return an integer for a tensor on the host, a pending result on a device, or None if it has no values."""
        if (pending := self._framework.begin_checksum(tensor)) is not None:
            return pending
        if (array := self._framework.host(tensor)) is None:
            return None
        digest = xxhash.xxh3_64()
        for (piece,) in pieces(array):
            digest.update((piece + piece.dtype.type(0) if self._ignores_zero_sign else piece).view("u1").data)
        return digest.intdigest()

    def build_summary(self, has_optimizer: bool, is_automatic: bool) -> StepSummary:
        self.check_weights()
        losses = list(self._host_losses)
        if self._device_losses:
            fetched = self._framework.fetch_statistics([pending for pending, _ in self._device_losses])
            for statistics, (_, scale) in zip(fetched, self._device_losses, strict=True):
                nonfinite = "nan" if statistics.nan else "inf" if statistics.posinf else "-inf"
                losses.append(float(nonfinite) if statistics.max is None else statistics.max / scale)
        phases = self.phases | ({"forward"} if "backward" in self.phases else set())
        trainer, trainer_step = self._trainer_step or (None, None)
        return StepSummary(
            step=self._step,
            rank=self._framework.ranks()[0],
            phases=tuple(phase for phase in ("forward", "backward", "optimizer") if phase in phases),
            weights_changed=self.weights_changed,
            loss=sum(losses) if losses else None,
            learning_rates=tuple(dict.fromkeys(self.learning_rates)),
            trainer=trainer,
            trainer_step=trainer_step,
            has_optimizer=has_optimizer,
            training_index=self._training_index,
            skipped_count=self._earlier_skipped_count + (self.is_skipped and self.has_initial_weights),
            has_initial_weights=self.has_initial_weights,
            is_automatic=is_automatic,
        )
