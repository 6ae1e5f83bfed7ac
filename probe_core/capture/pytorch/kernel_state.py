"""Gives a kernel under a dispatch mode the thread-local state that it would have with no mode.

PyTorch excludes every dispatch key above Python while a mode's handler runs. A kernel that calls other operators
then ignores autocast, and the conjugate and negative bits of its temporaries.
"""

import functools
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._C import DispatchKey

from probe_core.capture.pytorch.formulas import AUTOCAST_SENSITIVE_OPS, SUSPENDED_KEY, get_keys_excluded_at_entry

_ALWAYS_RESTORED_KEYS = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
_AUTOCAST_KEYS = [key for name, key in DispatchKey.__members__.items() if name.startswith("Autocast")]


@functools.cache
def calls_other_operators(op: Any) -> bool:
    """Whether the kernel's result can depend on the excluded keys."""
    return "linalg" in op.name() or _is_autocast_sensitive(op)


def _is_autocast_sensitive(op: Any) -> bool:
    return op.namespace != "aten" or op.name().removeprefix("aten::") in AUTOCAST_SENSITIVE_OPS


def restore_dispatch_keys(op: Any, is_decomposed: bool) -> AbstractContextManager[Any]:
    """For use in a mode's handler. `is_decomposed` is true for a composite `op`, whose calls are dispatched anew."""
    keys = [*_ALWAYS_RESTORED_KEYS, *[DispatchKey.PythonTLSSnapshot, SUSPENDED_KEY] * is_decomposed]
    if is_decomposed or _is_autocast_sensitive(op):
        keys += _get_keys_without_policy(op)
    excluded, excluded_at_entry = torch._C._dispatch_tls_local_exclude_set(), get_keys_excluded_at_entry()
    for key in keys:
        if not excluded_at_entry.has(key):
            excluded = excluded.remove(key)
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


@functools.cache
def _get_keys_without_policy(op: Any) -> list[DispatchKey]:
    """An operator's own autocast kernel disables autocast for the calls below it."""
    return [key for key in _AUTOCAST_KEYS if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)]
