"""Reads the step counter of a known training loop from the call stack."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

StepReader = Callable[[Mapping[str, Any]], int]  # takes the local variables of a frame

_LIGHTNING: tuple[str, StepReader] = "Lightning global_step", lambda variables: variables["self"].global_step
# By module. Each reader returns the number under which the trainer logs the step that is now running.
_TRAINERS: dict[str, tuple[str, StepReader]] = {
    "transformers.trainer": ("Trainer global_step", lambda variables: variables["self"].state.global_step + 1),
    "lightning.pytorch.trainer.trainer": _LIGHTNING,
    "pytorch_lightning.trainer.trainer": _LIGHTNING,
    "megatron.training.training": ("Megatron iteration", lambda variables: variables["args"].curr_iteration + 1),
    "mindspore.train.model": ("Model cur_step_num", lambda variables: variables["cb_params"].cur_step_num),
}


def _iter_trainer_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in _TRAINERS:
            yield frame
        frame = frame.f_back


def is_inside_trainer() -> bool:
    return any(_iter_trainer_frames())


def find_trainer_step() -> tuple[str, int] | None:
    """Return the name and the value of the step counter of the trainer that called this code, if there is one."""
    for frame in _iter_trainer_frames():
        name, read_step = _TRAINERS[frame.f_globals["__name__"]]
        with contextlib.suppress(KeyError, AttributeError, TypeError):  # not each frame of the module has the counter
            return name, int(read_step(frame.f_locals))
    return None
