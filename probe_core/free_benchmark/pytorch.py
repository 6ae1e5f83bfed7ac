"""The free benchmark's tensor operations in PyTorch."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from probe_core.capture.interfaces import Kwargs, Op
from probe_core.capture.pytorch.registry import get_python_kernels
from probe_core.capture.pytorch.tensors import name_of
from probe_core.free_benchmark.purity import is_pure
from probe_core.free_benchmark.tensors import SAME, Setting, Tensors
from probe_core.kernels import freedoms
from probe_core.kernels.opaque import is_opaque
from probe_core.numerics.dtypes import Array
from probe_core.numerics.precision import base_name

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Libraries of compute kernels: PyTorch's, torchvision's and torch_npu's. Collectives are classified before this.
_STATELESS_NAMESPACES = {"aten", "prims", "mkldnn", "mkl", "onednn", "quantized", "torchvision", "npu"}
# These use the device's overflow flag, cache, streams, addresses, files or communicators.
_STATEFUL_VENDOR_OPS = re.compile(
    "float_status|prefetch|stream|data_ptr|silent_check|save|print|distribute|all_?to_?all|all_?gather|all_?reduce"
)
_SEES_WHOLE_STORAGE = ("as_strided", "_reshape_alias", "set", "_resize", "_copy_from")
_WORKSPACES = ("workspace", "reserve", "reserveSpace")
_KERNELS_OWN = (*_WORKSPACES, "dropout_state", "philox_seed", "philox_offset", "rng_state")
_STATISTICS = ("running_mean", "running_var")  # some norms update them without saying so
_FREEDOMS = {
    ("linalg_svd", "linalg_eig", "linalg_qr", "linalg_lu", "linalg_ldl", "geqrf"): "its signs and pivots are free",
    ("euclidean_dist", "cdist"): "it subtracts squares, so a short distance is the root of a rounding error",
    ("grid_sampler",): "it works out coordinates in its own precision, and may sample elsewhere",
}


def _distinct(tensor: Tensor, like: Tensor) -> Tensor:
    """Without the repeats along the dimensions in which `like` is expanded."""
    return tensor[tuple(slice(None if stride else 1) for stride in like.stride())] if 0 in like.stride() else tensor


def _is_hollow(value: Any) -> bool:
    """FSDP frees the memory of tensors that stay in use as shapes. Reading one would end the process."""
    return isinstance(value, Tensor) and value.numel() > 0 and not value.untyped_storage().nbytes()


def _as_bits(tensor: Tensor) -> Tensor:
    plain = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()
    return plain.view(_BITS[plain.element_size()]) if plain.is_floating_point() else plain


class TorchTensors(Tensors):
    def copy(self, tensor: Tensor, dtype: str | None = None, device: str | None = None) -> Tensor:
        kind = getattr(torch, dtype) if dtype else tensor.dtype
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=kind, device=device or tensor.device)
        if not _is_hollow(tensor):
            self.write(copy, tensor)
        return copy

    def write(self, target: Tensor, values: Tensor) -> None:
        if target.shape != values.shape:  # an `out` argument, which the kernel would have resized
            target.resize_(values.shape)
        _distinct(target, target).copy_(_distinct(values, target))

    def equal(self, a: Tensor, b: Tensor) -> bool:
        a, b = _as_bits(a), _as_bits(b)
        if a.is_cpu:  # where torch.equal takes one element at a time
            return np.array_equal(self.framework.host(a), self.framework.host(b))  # type: ignore[arg-type]
        return torch.equal(a, b)

    def largest(self, tensor: Tensor) -> float:
        return float((tensor.float() if tensor.element_size() == 1 else tensor).amax())

    def edited(self, tensor: Tensor, edit: Callable[[Array], object]) -> Tensor:
        dense = _distinct(tensor, tensor).detach().to("cpu", copy=True)
        edit(_as_bits(dense).as_strided([dense.numel()], [1]).numpy())
        return dense.to(tensor.device).expand(tensor.shape)

    def generators(self, arguments: Kwargs) -> Callable[[], bool]:
        leaves = tree_leaves(arguments)
        devices = {x.device if isinstance(x, Tensor) else x for x in leaves if isinstance(x, Tensor | torch.device)}
        modules = [
            (torch.get_device_module(device), device) for device in devices if device.type not in ("cpu", "meta")
        ]
        own = [torch.default_generator, *(x for x in leaves if isinstance(x, torch._C.Generator))]

        def states() -> list[Tensor]:
            return [*(g.get_state() for g in own), *(module.get_rng_state(device) for module, device in modules)]

        def rewind() -> bool:
            moved = not all(map(torch.equal, saved, states()))
            for generator, state in zip(own, saved, strict=False):
                generator.set_state(state)
            for (module, device), state in zip(modules, saved[len(own) :], strict=True):
                module.set_rng_state(state, device)
            return moved

        saved = states()
        return rewind

    def outside_state(self) -> object:
        groups = torch.distributed.distributed_c10d._world.pg_map if torch.distributed.is_available() else ()
        collectives = [group._get_sequence_number_for_group() for group in groups]  # type: ignore[attr-defined]
        _, key, position, *_ = np.random.get_state()
        return collectives, random.getstate(), np.asarray(key).tobytes(), position

    def is_builtin(self, op: Op) -> bool:
        return op.name.startswith("aten.")

    def is_stateless(self, op: Op) -> bool:
        namespace, name, _ = op.name.split(".")
        if namespace in _STATELESS_NAMESPACES:
            return namespace == "aten" or not _STATEFUL_VENDOR_OPS.search(name)
        kernels = get_python_kernels(op.function.name())  # type: ignore[attr-defined]
        return kernels is not None and all(map(is_pure, kernels))

    def obstacle(self, op: Op, arguments: Kwargs, setting: Setting) -> str | None:
        name = base_name(op.name)
        if self.is_builtin(op) and name.startswith(_SEES_WHOLE_STORAGE):
            return "it depends on more than its arguments' values"
        if not self.is_builtin(op) and any(isinstance(x, torch.ScriptObject) for x in tree_leaves(arguments)):
            return "it takes an object whose state cannot be copied"
        if any(_is_hollow(x) for key, value in arguments.items() if key not in op.ignores for x in tree_leaves(value)):
            return "the memory of one of its inputs is freed"
        workspaces = (x.numel() for x in map(arguments.get, _WORKSPACES) if isinstance(x, Tensor))
        if setting != SAME and ("rnn" in name or any(workspaces)):
            return "it shares a workspace with its other pass, which only this dtype and device understand"
        return None

    def adjusted(self, arguments: Kwargs, setting: Setting) -> Kwargs:
        def one(name: str, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return getattr(torch, setting.widened(name_of(value)))
            if isinstance(value, torch.device) and setting.on_cpu:
                return torch.device("cpu")
            return False if name in ("half_to_float", "non_blocking") and setting != SAME else value

        return {name: one(name, value) for name, value in arguments.items()}

    def is_scratch(self, op: Op, arguments: Kwargs, slot: str) -> bool:
        name = base_name(op.name)
        if not slot.isdigit():
            return slot in _KERNELS_OWN or (slot in _STATISTICS and slot not in op.writes)
        returns = op.function._schema.returns  # type: ignore[attr-defined]
        return (
            is_opaque(name, arguments, slot)
            or (name.endswith("attention") and slot != "0")  # padded log-sums, seeds and debugging masks
            or (name == "_cudnn_rnn" and slot in ("3", "4"))
            or (int(slot) < len(returns) and returns[int(slot)].name in _KERNELS_OWN)
        )

    def canonical(self, op: Op, arguments: Kwargs, result: Tensor, slot: str) -> Tensor:
        source = arguments.get("self")
        placed = result.to(source.device) if isinstance(source, Tensor) else result
        return freedoms.canonical(base_name(op.name), arguments, placed, slot)

    def rounds_once(self, op: Op, arguments: Kwargs) -> bool:
        """Over several dimensions, the CPU's `sum` adds partial sums in the result's own dtype."""
        name = base_name(op.name) if self.is_builtin(op) else None
        return name in ("mm", "bmm") or (name in ("sum", "mean") and len(arguments.get("dim") or ()) == 1)

    def freedom(self, op: Op, arguments: Kwargs) -> str | None:
        name = base_name(op.name)
        if freedoms.has_competing_writes(name, arguments):
            return "it writes twice to one element, and either write may win"
        return next((reason for prefixes, reason in _FREEDOMS.items() if name.lstrip("_").startswith(prefixes)), None)

    @contextlib.contextmanager
    def poisoning(self) -> Iterator[None]:
        """Deterministic mode fills what `empty` returns."""
        before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])
