"""What an operator does to its arguments: from its schema and tags, and a few facts that they leave out."""

import functools
from typing import Any

import torch

from probe_core.capture.interfaces import Args, Op
from probe_core.store.records import Kind

COMPOSITE_KEY = torch._C.DispatchKey.CompositeImplicitAutograd
_COLLECTIVE_NAMESPACES = {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "symm_mem"}
_BOOKKEEPING_NAMESPACES = {"profiler", "prim"}
_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "record_stream", "_wrap_tensor"}
_ALLOCATE = {"new_empty", "new_empty_strided", "resize_", "resize_as_", "_efficientzerotensor"}
_OVERWRITE_SELF = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"),
    *("bernoulli_", "normal_", "uniform_", "random_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
}
_WRITE_RUNNING_STATISTICS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"}
_DROPOUT_ARGUMENTS = ("dropout_p", "dropout")


def is_bookkeeping(function: Any) -> bool:
    return function.namespace in _BOOKKEEPING_NAMESPACES


def is_composite(function: Any, args: Args) -> bool:
    """Whether the call has no kernel of its own, so that PyTorch decomposes it into other operators."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not has_kernel(function.name(), COMPOSITE_KEY):
        return False
    tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
    keys = {torch._C._dispatch_key_for_device(tensor.device.type) for tensor in tensors}
    plain = all(tensor.layout is torch.strided and not tensor.is_nested for tensor in tensors)
    return plain and not any(has_kernel(function.name(), key) for key in keys)


def _is_communicator(argument: Any) -> bool:
    """Fused collectives take a communicator's name, as in `hcom`, `group_ep` or `group_name`. An int is a count."""
    is_name = str(argument.type) in ("str", "Optional[str]")
    return is_name and argument.name.partition("_")[0] in ("hcom", "group")


def _kind(function: Any, base: str, arguments: tuple[str, ...]) -> Kind:
    if function.namespace in _COLLECTIVE_NAMESPACES or any(map(_is_communicator, function._schema.arguments)):
        return "collective"
    if base.startswith("empty") or base in _ALLOCATE:
        return "allocate"
    if function.is_view or torch.Tag.inplace_view in function.tags or base in _VIEWS:
        return "view"
    seeded = (torch.Tag.nondeterministic_seeded in function.tags or "dropout" in base) and "backward" not in base
    return "random" if seeded and not {*_DROPOUT_ARGUMENTS} & {*arguments} else "compute"


@functools.cache
def describe_op(function: Any) -> Op:
    schema, base = function._schema.arguments, function.overloadpacket.__name__
    arguments = tuple(argument.name for argument in schema)
    kind = _kind(function, base, arguments)
    writes = {a.name for a in schema if a.alias_info and a.alias_info.is_write}
    ignores = {a.name for a in schema if a.is_out}
    if kind == "allocate" or base in _OVERWRITE_SELF or base.endswith("_like") or base.startswith("new_"):
        ignores |= {"self"}
    if base in _WRITE_RUNNING_STATISTICS:
        writes |= {"running_mean", "running_var"}
    if kind == "collective" and function.namespace == "c10d":  # they write in place, and declare nothing
        received = {name for name in arguments if name.startswith("output")}
        writes |= received or ({"tensors"} if base != "send" else set())
        ignores |= received or ({"tensors"} if base.startswith("recv") or base == "broadcast_" else set())
    draws_if = next((name for name in _DROPOUT_ARGUMENTS if name in arguments), None)
    defaults = {a.name: a.default_value for a in schema if a.has_default_value()}
    return Op(str(function), function, kind, arguments, defaults, frozenset(writes), frozenset(ignores), draws_if)
