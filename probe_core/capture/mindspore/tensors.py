"""Reads MindSpore tensors without changing anything about them."""

import functools
from collections.abc import Sequence
from typing import Any

from probe_core.numerics.dtypes import Array, numpy_dtype
from probe_core.store.records import Layout, Statistics

_DEVICES = {"ascend": "npu", "gpu": "cuda"}


@functools.cache
def dtype_name(dtype: Any) -> str:
    """As PyTorch names it."""
    return str(dtype).lower().replace("float8e", "float8_e")


@functools.cache
def device_name(device: str) -> str:
    """As PyTorch names it: `npu:0` for `Ascend:0`."""
    kind, colon, index = device.lower().partition(":")
    return _DEVICES.get(kind, kind) + colon + index


def layout(tensor: Any) -> Layout:
    dtype, device = dtype_name(tensor.dtype), device_name(tensor.device)
    return Layout(dtype, tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset(), device)


def storage(tensor: Any) -> object | None:
    try:
        found: object = tensor.untyped_storage()
    except RuntimeError:  # it has no memory yet
        return None
    return found


def host(tensor: Any) -> Array | None:
    """A tensor that still awaits its initialiser is left alone: reading it would draw its random numbers now."""
    if tensor.has_init:
        return None
    array: Array = tensor.asnumpy().view(numpy_dtype(dtype_name(tensor.dtype)))  # MindSpore has a bfloat16 of its own
    return array


def begin_statistics(tensor: Any) -> None:
    """The host takes them all."""


def begin_checksum(tensor: Any) -> None:
    """The host computes them all."""


def compare_checksums(pairs: Sequence[tuple[Any, Any]]) -> bool:
    return False


def fetch_statistics(pending: Sequence[Any]) -> list[Statistics]:
    return []
