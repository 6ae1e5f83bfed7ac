"""Keeps the probe's own frames away from torch.compile."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _python_dispatch as dispatch

_thread_state = threading.local()


def hide_from_compiler(function: Callable[..., Any], callees: bool) -> None:
    """torch.compile tries to compile each Python frame that runs below a compiled call; not this one."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip if callees else default))
    else:  # PyTorch 2.6 has no setting for the callees; see `hide_method_from_compiler`
        frames.skip_code(function.__code__)  # type: ignore[attr-defined]


def hide_method_from_compiler(owner: type, name: str) -> None:
    """Exclude a method and its callees from torch.compile."""
    frames, method = torch._C._dynamo.eval_frame, getattr(owner, name)
    hide_from_compiler(method, callees=True)
    if hasattr(frames, "set_code_exec_strategy"):
        return

    @functools.wraps(method)
    def call_without_compiler(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # inlined into a compiled frame, where set_eval_frame breaks the graph
            return method(*args, **kwargs)
        previous_callback = frames.set_eval_frame(None)
        try:
            return method(*args, **kwargs)
        finally:
            frames.set_eval_frame(previous_callback)

    hide_from_compiler(call_without_compiler, callees=False)
    setattr(owner, name, call_without_compiler)


def set_guard_mode(is_mode_active: bool) -> None:
    """Tell torch.compile whether the guards that it builds on this thread will be evaluated under a dispatch mode.

    It builds them with all modes removed. Where tensor guards compare the Python dispatch keys, they then fail on each
    call under a mode, until the recompilation limit makes the function run eagerly for the rest of the training.
    """
    _thread_state.is_mode_active = is_mode_active
    if not hasattr(torch._C._dynamo.guards, "set_is_in_mode_without_ignore_compile_internals"):
        _patch_guard_builder()


class _PassThroughMode(dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


@functools.cache
def _patch_guard_builder() -> None:
    from torch._dynamo.guards import CheckFunctionManager

    initialize = CheckFunctionManager.__init__

    @functools.wraps(initialize)
    def initialize_under_mode(*args: Any, **kwargs: Any) -> None:
        with _PassThroughMode() if getattr(_thread_state, "is_mode_active", False) else contextlib.nullcontext():  # type: ignore[no-untyped-call]
            initialize(*args, **kwargs)

    CheckFunctionManager.__init__ = initialize_under_mode  # type: ignore[method-assign]
