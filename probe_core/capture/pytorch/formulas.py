"""Makes PyTorch choose the same formulas while it is watched as it does with no dispatch mode.

Some composite operators and gradient formulas call `isTensorSubclassLike`, which is true whenever a mode is on the
stack, and then compute their result in another way. While one of them runs, the probe's modes are *suspended*: they
are off the stack, and a fallback at an unused dispatch key pushes them back for each kernel that the formula calls.
The formula sees no mode, and the modes still see every kernel.

Only the operators listed here pay for this. Their entry kernels are at the PythonTLSSnapshot key, which the
dispatcher skips unless a mode or a tensor subclass is involved.
"""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import _python_dispatch as dispatch
from torch.utils._pytree import tree_leaves

from probe_core.capture.interfaces import Args, Kwargs
from probe_core.capture.pytorch.compiler import hide_from_compiler
from probe_core.capture.pytorch.ops import is_composite

# The callers of `isTensorSubclassLike` whose two branches can differ in value. The others choose between an in-place
# and an out-of-place call, or skip a check.
_COMPOSITE_OPS = ("matmul", "matmul.out", "linalg_svdvals", "linalg_eigvals", "linalg_eigvalsh", "cumprod_backward")
_OPS_WITH_GRADIENT_FORMULA = (
    *("prod", "prod.dim_int", "masked_fill.Tensor", "masked_fill_.Tensor", "atan2", "_linalg_det"),
    *("max", "min", "median", "nanmedian", "aminmax", "linalg_householder_product", "ormqr"),
)
# Kernels that call matrix products, which autocast changes unless an enclosing operator has disabled it.
AUTOCAST_SENSITIVE_OPS = ("_trilinear", "linalg_pinv.atol_rtol_tensor")

_SUSPENDED_KEY_NAME = "TESTING_ONLY_GenericMode"  # above autograd and autocast, and free in every PyTorch
SUSPENDED_KEY = torch._C._dispatch_key_parse(_SUSPENDED_KEY_NAME)
_ENTRY_KEY = DispatchKey.PythonTLSSnapshot
_BELOW_SUSPENDED_KEY = torch._C._dispatch_keyset_full_after(SUSPENDED_KEY)
_BELOW_ENTRY_KEY = torch._C._dispatch_keyset_full_after(_ENTRY_KEY)
_SNAPSHOT_KEYS = DispatchKeySet(_ENTRY_KEY) | DispatchKeySet(DispatchKey.CPU)

_libraries: list[torch.library.Library] = []  # a library unregisters its kernels when it is collected
_thread_state = threading.local()


class TransparentMode(dispatch.TorchDispatchMode):
    """A mode that does not change PyTorch's choice of formula. The program's own modes still do."""


def _can_suspend(values: Any) -> bool:
    """False where PyTorch would use the subclass formula without the probe too."""
    modes = dispatch._get_current_dispatch_mode_stack()
    if not modes or not all(isinstance(mode, TransparentMode) for mode in modes):
        return False
    if torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    return not any(map(_is_subclass_like, values))


def _suspend_modes() -> None:
    _thread_state.modes = [dispatch._pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())][::-1]
    torch._C._dispatch_tls_set_dispatch_key_included(SUSPENDED_KEY, True)


def _resume_modes() -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(SUSPENDED_KEY, False)
    for mode in _thread_state.modes:
        dispatch._push_mode(mode)


def _are_modes_suspended() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_included(SUSPENDED_KEY)


def _call_with_modes(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _are_modes_suspended():
        return function(*args, **kwargs)
    _resume_modes()
    try:
        return function(*args, **kwargs)
    finally:
        _suspend_modes()


def _dispatch_while_suspended(keys: DispatchKeySet, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        if is_composite(op, args):
            return op.redispatch(keys & _BELOW_SUSPENDED_KEY, *args, **kwargs)
        return _call_with_modes(op, *args, **kwargs)


def _redispatch(op: Any, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
    """Do what the fallback that an entry kernel hides would do: take a TLS snapshot, and continue the dispatch.

    Python has no binding that takes the snapshot, so a helper operator passes through that fallback.
    """
    results = []
    _thread_state.callback = lambda: results.append(op.redispatch(keys & _BELOW_ENTRY_KEY, *args, **kwargs))
    try:
        torch.ops.precision_probe.run_callback.default.redispatch(_SNAPSHOT_KEYS)
    finally:
        _thread_state.callback = None
    return results.pop()


def _enter_composite(op: Any, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        if not (_is_formula_affected(op, args) and _can_suspend((*args, *kwargs.values())) and is_composite(op, args)):
            return _redispatch(op, keys, args, kwargs)
        _suspend_modes()
        try:
            return op(*args, **kwargs)
        finally:
            _resume_modes()


def _is_formula_affected(op: Any, args: Args) -> bool:
    """`matmul` is frequent, and tests for a mode only where it broadcasts a batch dimension of size 1."""
    if op.overloadpacket is not torch.ops.aten.matmul:
        return True
    first, second = args
    return first.dim() == second.dim() == 3 and not (first.is_nested or second.is_nested)


def _enter_differentiable(op: Any, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    """Suspend the modes while the autograd node of this call runs. If it raises, the engine restores the stack."""
    with torch._C.DisableTorchFunction():
        result = _redispatch(op, keys, args, kwargs)
        node = tree_leaves(result)[0].grad_fn
        if node is not None and not any(map(_is_subclass_like, args)) and _has_transparent_mode():
            node.register_prehook(_before_node)
            node.register_hook(_after_node)
        return result


def _enter_autocast_sensitive(op: Any, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own snapshot is that of the outermost operator, so this records the state at the call itself."""
    _thread_state.excluded_keys = torch._C._dispatch_tls_local_exclude_set()
    try:
        with torch._C.DisableTorchFunction():
            return _redispatch(op, keys, args, kwargs)
    finally:
        _thread_state.excluded_keys = None


def get_keys_excluded_at_entry() -> DispatchKeySet:
    """In a mode's handler: the keys that were excluded when the operator was called."""
    if (keys := getattr(_thread_state, "excluded_keys", None)) is None:
        with torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
            keys = torch._C._dispatch_tls_local_exclude_set()
    return keys


def _before_node(gradients: tuple[Any, ...]) -> None:
    if _can_suspend(gradients):
        _suspend_modes()


def _after_node(*_: Any) -> None:
    if _are_modes_suspended():
        _resume_modes()


def _has_transparent_mode() -> bool:
    return any(isinstance(mode, TransparentMode) for mode in dispatch._get_current_dispatch_mode_stack())


def _is_subclass_like(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).has(DispatchKey.Python)


def _wrap_unpack_hooks() -> None:
    """An unpack hook runs the program's code inside a node, as activation checkpointing does. It needs the modes."""
    push_hooks = torch._C._autograd._push_saved_tensors_default_hooks

    def push_wrapped_hooks(pack: Callable[..., Any], unpack: Callable[..., Any]) -> None:
        is_wrapped = _has_transparent_mode() and not isinstance(unpack, torch.fx.GraphModule)  # a compiler inlines it
        push_hooks(pack, functools.partial(_call_with_modes, unpack) if is_wrapped else unpack)

    hide_from_compiler(push_wrapped_hooks, callees=True)
    torch._C._autograd._push_saved_tensors_default_hooks = push_wrapped_hooks  # type: ignore[assignment]


@functools.cache
def register_formula_kernels() -> None:
    """Call before a `TransparentMode` is first pushed. The kernels stay, since other threads may be running them."""
    helper, fallback = torch.library.Library("precision_probe", "FRAGMENT"), torch.library.Library("_", "IMPL")
    aten = torch.library.Library("aten", "IMPL")
    _libraries.extend((helper, fallback, aten))
    helper.impl(helper.define("run_callback() -> ()"), _run_callback, "CPU")
    fallback.fallback(_dispatch_while_suspended, _SUSPENDED_KEY_NAME, with_keyset=True)
    for kernel, names in _ENTRY_KERNELS.items():
        for name in names:
            op = operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten)
            aten.impl(op, functools.partial(kernel, op), _ENTRY_KEY.name, with_keyset=True)
    _wrap_unpack_hooks()


def _run_callback() -> None:
    _thread_state.callback()


_ENTRY_KERNELS: dict[Callable[..., Any], tuple[str, ...]] = {
    _enter_composite: _COMPOSITE_OPS,
    _enter_differentiable: _OPS_WITH_GRADIENT_FORMULA,
    _enter_autocast_sensitive: AUTOCAST_SENSITIVE_OPS,
}
_callbacks: list[Callable[..., Any]] = [_dispatch_while_suspended, _before_node, _after_node]
for _function in (*_ENTRY_KERNELS, *_callbacks):
    hide_from_compiler(_function, callees=True)
hide_from_compiler(_call_with_modes, callees=False)
