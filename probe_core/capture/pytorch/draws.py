"""Makes two runs draw the same random numbers, whatever their device, dtype and memory layout.

Each draw is made on the CPU, in float32 and in C order, from the CPU's generator. Activation checkpointing
restores that generator, so a recomputed dropout still gets the mask of its forward pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from probe_core.capture.interfaces import Args, Framework, Kwargs, Op, Site
from probe_core.capture.seeds import seed_global_generators

_NARROW = (torch.float16, torch.bfloat16)
_UNIT_INTERVAL = ("aten.rand.", "aten.rand_like.")


def _dropout(x: torch.Tensor, p: float, train: bool | None = True) -> tuple[torch.Tensor, torch.Tensor]:
    """With the draws that the CPU's unfused dropout makes."""
    p = 0.0 if train is False else p
    kept = torch.empty(x.shape, device="cpu").bernoulli_(1 - p) if 0 < p < 1 else torch.full(x.shape, 1.0 - p)
    mask = kept.bool().to(x.device)
    return _masked(x, mask, p), mask


def _masked(x: torch.Tensor, mask: torch.Tensor, p: float) -> torch.Tensor:
    return x * mask * (1 / (1 - p) if p < 1 else 0.0)


# An NPU packs its dropout masks into bits of its own layout, so the backward kernels cannot be given ours.
_FUSED_DROPOUT: dict[str, Callable[..., Any]] = {
    "aten.native_dropout.default": _dropout,
    "aten.native_dropout_backward.default": lambda grad, mask, scale: grad * mask * scale,
    "npu._npu_dropout.default": _dropout,
    "npu.npu_dropout_backward.default": _masked,
}


class SameDraws:
    def __init__(self, framework: Framework) -> None:
        """Seeds each generator with the rank. A seed that the script sets, earlier or later, takes precedence."""
        self._twins: dict[tuple[torch.device, int], torch.Generator] = {}
        seed, _ = framework.ranks()
        with seed_global_generators(seed):
            torch.default_generator.manual_seed(seed)

    def applies(self, site: Site, op: Op) -> bool:
        return op.name in _FUSED_DROPOUT or (
            op.kind == "random" and op.name.startswith("aten.") and "dropout" not in op.name
        )

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        bound = op.bind(args, kwargs)
        if op.name in _FUSED_DROPOUT:
            packed = "mask" in bound and bound["mask"].dtype != torch.bool  # by compiled code, out of our sight
            return op.function(*args, **kwargs) if packed else _FUSED_DROPOUT[op.name](*bound.values())
        first = next((value for value in bound.values() if isinstance(value, torch.Tensor)), None)
        device = bound.get("device") or (torch.device("cpu") if first is None else first.device)
        dtype = bound.get("dtype") or (torch.get_default_dtype() if first is None else first.dtype)
        if device.type == "meta" or (first is not None and first.layout is not torch.strided):
            return op.function(*args, **kwargs)
        canonical = tree_map(self._canonical, bound)
        if "dtype" in bound and dtype in _NARROW:
            canonical["dtype"] = torch.float32
        drawn = op.function(**canonical)
        if op.name.startswith(_UNIT_INTERVAL) and dtype in _NARROW:  # rounding must not reach the open end
            drawn.clamp_(max=1 - torch.finfo(dtype).eps / 2)
        for name in op.writes:
            if bound[name].shape != canonical[name].shape:
                bound[name].resize_(canonical[name].shape)
            bound[name].copy_(canonical[name])

        def back(result: torch.Tensor) -> Any:
            if written := [name for name in op.writes if canonical[name] is result]:
                return bound[written[0]]
            kind = dtype if result.is_floating_point() and dtype in _NARROW else result.dtype
            if first is not None and first.shape == result.shape:
                like = bound.get("memory_format") or torch.preserve_format
                return torch.empty_like(first, dtype=kind, device=device, memory_format=like).copy_(result)
            return result.to(device, kind)

        return tree_map(back, drawn)

    def _canonical(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            dtype = torch.float32 if value.dtype in _NARROW else value.dtype
            return value.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, torch._C.Generator) and value.device.type != "cpu":
            seed = value.initial_seed()
            return self._twins.setdefault((value.device, seed), torch.Generator().manual_seed(seed))
        return value
