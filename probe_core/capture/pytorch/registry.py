"""Keeps the Python kernels that a program registers, since the dispatcher does not return them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

# The keys at which a kernel computes on real tensors.
_COMPUTE_KEYS = (
    *("CPU", "CUDA", "XPU", "MPS", "PrivateUse1"),
    *("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd"),
)
_kernels: dict[tuple[str, str], Callable[..., Any]] = {}  # by operator name and dispatch key


def track_kernel_registrations() -> None:
    register: Callable[..., None] = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        register(library, op_name, fn, dispatch_key, **options)
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        key = dispatch_key or library.dispatch_key or "CompositeImplicitAutograd"
        if key in _COMPUTE_KEYS:
            _kernels[f"{library.ns}::{name}", key] = fn

    torch.library.Library.impl = impl  # type: ignore[method-assign, assignment]


def get_python_kernels(op_name: str) -> list[Callable[..., Any]] | None:
    """The compute kernels of `op_name`, as in `vendor::scale`. None if one is compiled code or was not tracked."""
    if definition := OPDEFS.get(op_name):  # `custom_op` registers wrappers
        wrappers = definition._backend_fns.values()
        return [inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"] for wrapper in wrappers] or None
    keys = [(op_name, key) for key in _COMPUTE_KEYS if torch._C._dispatch_has_kernel_for_dispatch_key(op_name, key)]
    return [_kernels[key] for key in keys] if keys and all(key in _kernels for key in keys) else None
