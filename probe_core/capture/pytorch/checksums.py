"""Checksums that show whether a weight on an accelerator has changed, without copying it to the host."""

from collections.abc import Sequence

import torch

from probe_core.capture.pytorch import tensors

_CHUNK_ELEMENTS = 1 << 24  # bounds the device memory that the sums need
_INTEGER_DTYPES = {1: torch.int8, 2: torch.int16}


def begin_checksum(tensor: torch.Tensor) -> torch.Tensor | None:
    """Sum the bit patterns as integers, since a floating-point sum would round a small update away."""
    if tensor.is_cpu or (plain := tensors.get_readable_tensor(tensor)) is None or not plain.numel():
        return None
    sums = []
    for chunk in plain.detach().reshape(-1).split(_CHUNK_ELEMENTS):
        values = chunk + 0 if chunk.element_size() > 1 else chunk  # turns -0.0 into 0.0; float8 has no addition
        bits = values.view(_INTEGER_DTYPES.get(chunk.element_size(), torch.int32))
        # Updates of equal size and opposite sign cancel in one sum, but rarely in both.
        sums += [bits.sum(dtype=torch.int64), bits[1::2].sum(dtype=torch.int64)]
    return torch.stack(sums)


def compare_checksums(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> bool:
    """Return whether any pair differs. It makes one copy to the host for each device."""
    differences: dict[torch.device, list[torch.Tensor]] = {}
    for before, after in pairs:
        if (before.device, before.shape) != (after.device, after.shape):
            return True
        differences.setdefault(before.device, []).append(before != after)
    return any(bool(torch.cat(parts).cpu().any()) for parts in differences.values())
