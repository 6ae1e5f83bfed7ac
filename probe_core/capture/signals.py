"""How watched processes tell their launcher how far they are: one small file for each process and event."""

import contextlib
import os
from pathlib import Path
from typing import Literal

Event = Literal[
    "attached",  # a framework was imported
    "attach_failed",  # a framework was imported but cannot be captured; the text is the error
    "started",  # step 0 began; the text is how many ranks this machine runs
    "candidate",  # in a step search, the watchers have begun a step
    "discarded",  # and have deleted their output for it
    "trained",  # in a step search, a step with a backward pass or an optimizer step has ended; a StepSummary
    "watched",  # a selected step has ended; a StepSummary
    "failed",  # a watcher gave up; the text says why
    "done",  # the process has nothing left to watch, and may be stopped
    "exited",  # the program has ended; the text is how many steps it ran
]


def send(directory: Path | None, event: Event, text: object = "") -> None:
    if directory:
        with contextlib.suppress(OSError), open(directory / f"{event}-{os.getpid()}", "a", encoding="utf-8") as file:
            print(text, file=file)


def get_sender_pids(directory: Path, event: Event) -> set[int]:
    return {int(path.name.rpartition("-")[2]) for path in directory.glob(f"{event}-*")}


def received(directory: Path, event: Event) -> list[str]:
    """Return the complete lines that all processes have sent for `event`."""
    contents = (path.read_text("utf-8", "replace") for path in sorted(directory.glob(f"{event}-*")))
    return [line for content in contents for line in content.split("\n")[:-1]]
