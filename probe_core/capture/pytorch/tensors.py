"""Reads PyTorch tensors without changing anything about them."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from probe_core.numerics.dtypes import Array, numpy_dtype
from probe_core.numerics.statistics import combine
from probe_core.store.records import Layout, Statistics

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_DEVICE_CHUNK = 1 << 24  # bounds the device memory that the statistics need
_PLAIN_NPU_FORMATS = {"NCHW", "ND", "NCDHW", "0", "2", "30"}


@functools.cache
def name_of(value: torch.dtype | torch.device | torch.layout | torch.memory_format) -> str:
    return str(value).removeprefix("torch.")


def _local(tensor: Any) -> Any:
    """A DTensor's shard on this rank."""
    return tensor if type(tensor) is torch.Tensor else getattr(tensor, "_local_tensor", tensor)


def get_tensor_ids(tensor: Any) -> list[int]:
    """The `id` of `tensor` and, for a wrapper subclass such as DTensor, of the inner tensors that operators receive."""
    names = tensor.__tensor_flatten__()[0] if is_traceable_wrapper_subclass(tensor) else ()
    return [id(tensor), *(inner_id for name in names for inner_id in get_tensor_ids(getattr(tensor, name)))]


def _obstacle(tensor: torch.Tensor) -> str | None:
    """Why a tensor is not plain strided memory."""
    if isinstance(tensor, UninitializedTensorMixin):
        return "uninitialized"
    if tensor.is_nested:
        return "nested"
    if tensor.layout is not torch.strided:
        return name_of(tensor.layout)
    if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        return type(tensor).__name__
    if tensor.is_quantized:
        return "quantized"
    return "wrapped" if torch._C._functorch.is_functorch_wrapped_tensor(tensor) else None


@functools.lru_cache(maxsize=1 << 14)
def _layout(dtype: torch.dtype, shape: tuple[int, ...], *rest: Any) -> Layout:
    return Layout(name_of(dtype), tuple(shape), *rest)


def layout(tensor: torch.Tensor) -> Layout:
    tensor = _local(tensor)
    device = "cpu" if tensor.is_cpu else name_of(tensor.device)
    if form := _obstacle(tensor):
        sizes = () if form in ("nested", "uninitialized") else tensor.shape
        shape = tuple(size if type(size) is int else 0 for size in sizes)
        return _layout(tensor.dtype, shape, torch._prims_common.make_contiguous_strides_for(shape), 0, device, form)
    if device.startswith("npu") and (vendor := sys.modules.get("torch_npu")):
        found = vendor.get_npu_format(tensor)
        form = str(getattr(found, "name", found))
        form = None if form in _PLAIN_NPU_FORMATS else form
    elif tensor.is_conj() or tensor.is_neg():
        form = "conjugate" if tensor.is_conj() else "negative"
    return _layout(tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), device, form)


def storage(tensor: torch.Tensor) -> object | None:
    tensor = _local(tensor)
    return None if _obstacle(tensor) else tensor.untyped_storage()


def get_readable_tensor(tensor: torch.Tensor) -> torch.Tensor | None:
    """FSDP frees the memory of tensors that stay in use as shapes."""
    if isinstance(tensor := _local(tensor), UninitializedTensorMixin):
        return None
    if tensor.layout is torch.sparse_coo and tensor.numel() <= _DEVICE_CHUNK:
        return tensor.detach().to_dense()  # type: ignore[no-any-return]
    if _obstacle(tensor) or tensor.is_meta or (tensor.numel() and not tensor.untyped_storage().nbytes()):
        return None
    return None if tensor._is_zerotensor() else tensor


class _Window:
    """Lends a CPU tensor's memory to numpy. `Tensor.numpy` would forbid resizing that tensor from then on."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, width = tensor, tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{width}",
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(stride * width for stride in tensor.stride()),
        }


def host(tensor: torch.Tensor) -> Array | None:
    if (plain := get_readable_tensor(tensor)) is None:
        return None
    dtype = numpy_dtype(name_of(plain.dtype))
    if not plain.numel():
        return np.empty(tuple(plain.shape), dtype)
    if not plain.is_cpu or plain.is_conj() or plain.is_neg():
        plain = plain.detach().cpu().resolve_conj().resolve_neg()
    return np.asarray(_Window(plain)).view(dtype)


def begin_statistics(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """In float32, which every accelerator has; counts up to the chunk's size are exact in it."""
    if tensor.is_cpu or (plain := get_readable_tensor(tensor)) is None or not plain.numel():
        return None
    plain = torch.view_as_real(plain.detach().resolve_conj()) if plain.is_complex() else plain.detach()
    return [_sums(piece.float()) for piece in plain.reshape(-1).split(_DEVICE_CHUNK)]


def _sums(x: torch.Tensor) -> torch.Tensor:
    """As `Sums`, but for the total and the norm, which are divided by the last entry so that they cannot overflow."""
    infinity = float("inf")
    nan, posinf, neginf = x != x, x == infinity, x == -infinity
    bad = nan | posinf | neginf
    top, bottom = x.masked_fill(bad, -infinity).max(), x.masked_fill(bad, infinity).min()
    scale = torch.maximum(top, -bottom).clamp_min(torch.finfo(x.dtype).tiny)
    scaled = x.masked_fill(bad, 0) / scale
    counts = (mask.sum().float() for mask in (nan, posinf, neginf))
    return torch.stack([top, bottom, scaled.sum(), scaled.square().sum(), x.new_full((), len(x)), *counts, scale])


def fetch_statistics(pending: Sequence[list[torch.Tensor]]) -> list[Statistics]:
    """One copy to the host for each device."""
    by_device: dict[torch.device, list[torch.Tensor]] = {}
    for parts in pending:
        by_device.setdefault(parts[0].device, []).extend(parts)
    rows = {device: iter(torch.stack(parts).cpu().tolist()) for device, parts in by_device.items()}

    def unscaled(row: list[float]) -> Any:
        top, bottom, total, squares, *counts, scale = row
        return top, bottom, total * scale, squares**0.5 * scale, *map(int, counts)

    return [combine([unscaled(next(rows[part.device])) for part in parts]) for parts in pending]
