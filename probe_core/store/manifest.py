"""What a step's folder says about itself."""

from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel

from probe_core.errors import DamagedDump, UsageError
from probe_core.folders import write_whole
from probe_core.step_summary import StepSummary
from probe_core.store.files import read_inside

FORMAT = 1
MANIFEST = "manifest.json"
MAX_BYTES = 2**24
Task = Literal["tensor", "statistics", "checksum"]


class Manifest(BaseModel):
    format: int = FORMAT
    framework: str
    task: Task
    step: int = 0
    rank: int = 0
    steps: list[int] = []  # all that the dump was asked for, so that a missing folder shows
    ranks: list[int] = []
    unfinished: str | None = "its process ended in the middle of the step"  # why, or None for a whole step
    traced: bool = True  # every write to memory was seen, so each tensor's `origin` holds
    only: Literal["inputs", "outputs"] | None = None  # the values of the other side were left out
    loss_scaled: bool = False  # a gradient scaler was at work
    summary: StepSummary | None = None  # what the step did
    notes: list[str] = []
    environment: dict[str, Any] = {}
    tables: dict[str, str] = {}  # file name -> hash; empty while the calls are still in the journal

    @property
    def may_have_trained(self) -> bool:
        """Whether an earlier step may have changed the weights, so that two correct runs have drifted apart."""
        return self.step > 0 and not (self.summary and self.summary.is_training and self.summary.has_initial_weights)

    def write(self, folder: Path) -> None:
        write_whole(folder / MANIFEST, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            fields = orjson.loads(read_inside(folder, MANIFEST, MAX_BYTES))
            if fields["format"] > FORMAT:
                raise UsageError(
                    f"{folder} has dump format {fields['format']}, newer than this release reads ({FORMAT}); "
                    "upgrade precision-probe"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise DamagedDump(f"{folder / MANIFEST} is not a valid manifest") from None
