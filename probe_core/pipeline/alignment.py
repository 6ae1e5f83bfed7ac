"""Chooses the steps to compare when a job gives no `steps`, so that each side has searched for its own.

Two steps are comparable if the same number of training steps came before them. If the searches disagree, as when
only one side has a gradient scaler that skips steps, one side is dumped again at the step that matches the other.
"""

from pathlib import Path
from typing import NamedTuple

from probe_core.errors import ProbeError
from probe_core.job.model import SideName
from probe_core.pipeline.run import Run
from probe_core.step_summary import StepSummary
from probe_core.store.manifest import Manifest

ALIGNED = "aligned"  # inside a side's dump: the steps that were dumped only for the comparison


class ComparedDump(NamedTuple):
    path: Path
    missing_steps: list[int] | None = None  # the steps that must first be dumped to `path`
    is_inference: bool = False


def read_searched_step(dump: Path) -> StepSummary | None:
    """Return the summary of the dump's step, if a step search chose it."""
    try:
        summary = next((Manifest.read(directory).summary for directory in sorted(dump.glob("step*/rank*"))), None)
    except ProbeError:  # the comparison reports the damage
        return None
    return summary if summary and summary.is_automatic else None


def _list_steps(dump: Path) -> list[int]:
    from probe_core.store.formats import open_any

    try:
        return sorted({step for step, _ in open_any(dump).openers})
    except ProbeError:
        return []


def align_dumps(run: Run) -> dict[SideName, ComparedDump]:
    """Return what the comparison reads for each side. Call it after both dumps have ended."""
    sides: tuple[SideName, SideName] = "target", "bench"
    dumps = {side: dump for side in sides if (dump := run.dump(side))}
    compared = {side: ComparedDump(dump) for side, dump in dumps.items()}
    repeatable = [side for side in sides if run.job.side(side).command]
    if run.job.selected_steps is not None or not repeatable:
        return compared
    searched = {side: summary for side in sides if (summary := read_searched_step(dumps[side]))}
    if len(searched) == 2:
        return _align_searched_steps(dumps, searched, repeatable)
    if len(repeatable) == 1 and (side := repeatable[0]) in searched:  # the other is stored, with explicit steps
        stored_steps = _list_steps(dumps["bench" if side == "target" else "target"])
        if stored_steps and stored_steps != [searched[side].step]:
            compared[side] = ComparedDump(dumps[side] / ALIGNED, stored_steps)
    return compared


def _align_searched_steps(
    dumps: dict[SideName, Path], searched: dict[SideName, StepSummary], repeatable: list[SideName]
) -> dict[SideName, ComparedDump]:
    """The paths name a step's directory, so that the comparison ignores the step numbers."""
    compared = {side: ComparedDump(dumps[side] / f"step{summary.step}") for side, summary in searched.items()}
    side = max(repeatable, key=lambda name: (searched[name].is_training, searched[name].training_index))
    own, other = searched[side], searched["bench" if side == "target" else "target"]
    if (own.is_training, own.training_index) != (other.is_training, other.training_index):
        step = own.step - own.training_index + other.training_index if other.is_training else 0
        compared[side] = ComparedDump(dumps[side] / ALIGNED / f"step{step}", [step], not other.is_training)
    return compared
