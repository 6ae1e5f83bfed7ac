"""Decides whether the running code belongs to the watched training. A dispatch mode sees one thread only."""

import threading

import torch

from probe_core.capture.session import Session, is_probe_thread


def is_tracing() -> bool:
    """Return whether a compiler, an export or TorchScript is running the code to trace it."""
    fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fake_mode is not None or torch.compiler.is_compiling() or torch._C._is_tracing()


class TrainingThread:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.identifier: int | None = None  # set when step 0 begins
        self.is_final = False  # until the first model call, another thread may take over the training
        self.kernel_depth = 0  # operator calls in progress; a custom kernel may itself call modules

    def is_current(self) -> bool:
        """Autograd runs the backward pass of an accelerator on threads of its own, which inherit the mode."""
        return self.identifier in (None, threading.get_ident()) or torch._C._current_autograd_node() is not None

    def runs_program(self) -> bool:
        """Return whether the caller is the program, on any thread: no loader worker, tracer, kernel or watcher."""
        if self._session.over or is_tracing() or (self.identifier is None and torch.utils.data.get_worker_info()):
            return False
        if self.is_current():
            return not (self._session.inside_watcher or self.kernel_depth)
        return not is_probe_thread()

    def require_current(self, work: str) -> bool:
        """Return `is_current()`. If that is false, `work` cannot be recorded, and the step is incomplete."""
        if not (is_current := self.is_current()):
            self._session.report_other_thread(work)
        return is_current
