"""Finds the first step with a forward pass, a backward pass and a weight update.

Whether a step qualifies is known only at its end. So the process watches each candidate, and discards the result if
the step does not qualify. If the search ends on a step that was not watched, the launcher starts the command again.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from probe_core.capture import signals
from probe_core.capture.trainers import is_inside_trainer
from probe_core.step_summary import StepSummary

MAX_WATCHED_CANDIDATES = 8  # later steps run at full speed
MAX_TRAINING_STEPS = 100  # a gradient scaler halves its scale at each overflow, so it needs far fewer
MAX_INFERENCE_CALLS, MAX_INFERENCE_SECONDS = 5000, 90.0
EVALUATION_FACTOR = 10  # multiplies the two limits above if an optimizer or a trainer shows that training will follow
PEER_TIMEOUT_SECONDS = 60.0


class StepSearch:
    """The part of the search that runs in each rank's process."""

    def __init__(self, signal_directory: Path | None) -> None:
        self._signal_directory = signal_directory
        self._waits_for_peers = signal_directory is not None
        self._inference_start: float | None = None
        self._inference_count = self._training_count = self._discarded_count = 0
        self.is_evaluating = False  # the latest model call cannot be part of a training step
        self.is_exhausted = False

    @property
    def should_watch(self) -> bool:
        return not (self.is_exhausted or self.is_evaluating or self._discarded_count >= MAX_WATCHED_CANDIDATES)

    def count_inference(self, has_optimizer: bool) -> None:
        """Count a model call that no backward pass follows."""
        self._inference_start = self._inference_start or time.monotonic()
        self._inference_count += 1
        elapsed_seconds = time.monotonic() - self._inference_start
        used_share = max(self._inference_count / MAX_INFERENCE_CALLS, elapsed_seconds / MAX_INFERENCE_SECONDS)
        if used_share >= EVALUATION_FACTOR or (used_share >= 1 and not has_optimizer and not is_inside_trainer()):
            self.is_exhausted = True

    def accept_step(self, summary: StepSummary, was_watched: bool, local_rank_count: int) -> bool:
        """Return whether the search ends with this step. All ranks of the machine give the same answer."""
        if summary.is_training:
            signals.send(self._signal_directory, "trained", summary.model_dump_json())
            if summary.is_complete_training or self._has_peer_updated(summary, local_rank_count):
                return True
            self._training_count += 1
            self.is_exhausted |= self._training_count >= MAX_TRAINING_STEPS
        elif not self.is_evaluating:
            self.count_inference(summary.has_optimizer)
        self._discarded_count += was_watched
        return False

    def _has_peer_updated(self, summary: StepSummary, local_rank_count: int) -> bool:
        """A rank's own shard of the weights may be empty or frozen. No collective is used: it could change the run."""
        deadline = time.monotonic() + PEER_TIMEOUT_SECONDS
        while self._waits_for_peers and self._signal_directory and local_rank_count > 1:
            peers = [other for other in read_summaries(self._signal_directory, "trained") if other.step == summary.step]
            if any(peer.is_complete_training for peer in peers):
                return True
            if len(peers) >= local_rank_count:
                break
            self._waits_for_peers = time.monotonic() < deadline
            time.sleep(0.01)
        return False


def read_summaries(signal_directory: Path, event: signals.Event) -> list[StepSummary]:
    summaries = map(StepSummary.model_validate_json, signals.received(signal_directory, event))
    return sorted(summaries, key=lambda summary: (summary.step, summary.rank))


def select_best_step(training_steps: Sequence[StepSummary]) -> StepSummary | None:
    """Return the earliest of the steps that come closest to a complete training step."""

    def rate_step(summary: StepSummary) -> tuple[bool, bool, bool]:
        return summary.is_complete_training, any(summary.learning_rates), "optimizer" in summary.phases

    return max(training_steps, key=rate_step, default=None)
