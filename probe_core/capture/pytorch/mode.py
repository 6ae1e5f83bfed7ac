"""The dispatch mode through which every operator call passes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import has_torch_function
from torch.utils import _python_dispatch as dispatch
from torch.utils._pytree import tree_leaves

from probe_core.capture.interfaces import Args, Kwargs
from probe_core.capture.pytorch.compiler import hide_from_compiler, hide_method_from_compiler, set_guard_mode
from probe_core.capture.pytorch.formulas import TransparentMode, register_formula_kernels
from probe_core.capture.pytorch.kernel_state import calls_other_operators, restore_dispatch_keys
from probe_core.capture.pytorch.ops import COMPOSITE_KEY, is_bookkeeping, is_composite
from probe_core.capture.pytorch.registry import track_kernel_registrations


class Mode(TransparentMode):
    def __init__(self, handle: Callable[[Any, Args, Kwargs], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.handle = handle
        self.higher_order_operators: set[str] = set()  # those that ran; the owner clears it for each step

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, torch.compile would run eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Its wrapper imports the whole compiler and slows each call; `hide_from_compiler` does the same for less."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_tracing():  # FakeTensor rejects a call until its mode, which is below this one, has run
            return func(*args, **kwargs)
        if types and any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):  # type: ignore[attr-defined]
            return NotImplemented  # a subclass such as DTensor runs first, and dispatches calls on plain tensors
        if func.namespace == "aten" or has_torch_function(tree_leaves((args, kwargs))):
            # The call is already below `__torch_function__`, which must not run again. Python kernels may need it.
            with torch._C.DisableTorchFunction():
                return self._run_operator(func, args, kwargs)
        return self._run_operator(func, args, kwargs)

    def _run_operator(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        if is_bookkeeping(func):
            return func(*args, **kwargs)
        # Inference mode skips autograd, where a composite operator such as `linear` is decomposed into kernels.
        if torch.is_inference_mode_enabled() and is_composite(func, args):
            dispatch._push_mode(self)
            try:
                with restore_dispatch_keys(func, is_decomposed=True):
                    return func._op_dk(COMPOSITE_KEY, *args, **kwargs)
            finally:
                dispatch._pop_mode()
        if calls_other_operators(func):
            with restore_dispatch_keys(func, is_decomposed=False):
                return self.handle(func, args, kwargs)
        return self.handle(func, args, kwargs)

    def get_notes(self) -> list[str]:
        """Names the `higher_order_operators`, whose inner calls do not reach a dispatch mode."""
        names = ", ".join(sorted(self.higher_order_operators))
        return [f"Calls inside these higher-order operators were not recorded or checked: {names}."] if names else []

    @property
    def on_this_thread(self) -> bool:
        return any(mode is self for mode in dispatch._get_current_dispatch_mode_stack())

    def switch(self, on: bool) -> None:
        """Ours stays at the bottom of the stack, since selective checkpointing pops whatever is on top."""
        if on != self.on_this_thread:
            register_formula_kernels()
            set_guard_mode(on)
            stack = dispatch._get_current_dispatch_mode_stack()
            others = [dispatch._pop_mode() for mode in stack if not mode.is_infra_mode()]
            for mode in [self] * on + [mode for mode in reversed(others) if mode is not self]:
                dispatch._push_mode(mode)


def _is_tracing() -> bool:
    """Tracing modes, such as FakeTensorMode, are always at the bottom of the stack."""
    return torch._C._len_torch_dispatch_stack() > 0 and torch._C._get_dispatch_stack_at(0).is_infra_mode()


def _bypass_higher_order_operators() -> None:
    """Take each `Mode` off the stack while a higher-order operator runs.

    Before PyTorch 2.9 such an operator raises under an unknown mode, and its autograd kernel runs the subgraph on
    uninitialized tensors, which must not be recorded.
    """
    call_operator: Callable[..., Any] = torch._ops.HigherOrderOperator.__call__

    @functools.wraps(call_operator)
    def call_without_modes(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        modes = [mode for mode in dispatch._get_current_dispatch_mode_stack() if isinstance(mode, Mode)]
        for mode in modes:
            if not _is_tracing():
                mode.higher_order_operators.add(operator.name())
            mode.switch(False)
        try:
            return call_operator(operator, *args, **kwargs)
        finally:
            for mode in reversed(modes):
                mode.switch(True)

    hide_from_compiler(call_without_modes, callees=False)
    torch._ops.HigherOrderOperator.__call__ = call_without_modes  # type: ignore[method-assign]


hide_method_from_compiler(Mode, "__torch_dispatch__")
track_kernel_registrations()
_bypass_higher_order_operators()
