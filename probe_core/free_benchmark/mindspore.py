"""The free benchmark's tensor operations in MindSpore.

Its kernels for bits and for reductions lack many dtypes, so what only reads or moves values is done on the host.
"""

import functools
from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops
from mindspore.graph.api import _no_grad

from probe_core.capture.arguments import tensors_of
from probe_core.capture.interfaces import Kwargs, Op
from probe_core.capture.mindspore.tensors import dtype_name
from probe_core.free_benchmark.tensors import HALF, Setting, Tensors
from probe_core.numerics.dtypes import Array, is_float
from probe_core.numerics.twins import TWINS

_FLOAT64 = {  # on the CPU
    *(
        "Add",
        "AddExt",
        "AddN",
        "Sub",
        "SubExt",
        "Mul",
        "Muls",
        "Div",
        "Divs",
        "Pow",
        "PowTensorScalar",
        "Square",
        "Neg",
    ),
    *("Abs", "Sign", "Floor", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Expm1", "Log", "Log1p", "Erf", "Sin", "Cos"),
    *("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual", "Maximum", "Minimum", "ClampScalar"),
    *("Cast", "Assign", "AssignAdd", "OnesLike", "Select", "MaskedFill", "Tril", "Tile", "Stack", "Concat"),
    *("Gather", "GatherD", "GatherDGradV2", "MatMul", "MatMulExt", "BatchMatMul", "Dense", "BiasAdd"),
    *("SumExt", "MeanExt", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "Max", "MaxDim", "MaxPool", "AvgPool"),
    *("Softmax", "LogSoftmax", "LogSoftmaxGrad", "LayerNorm", "GroupNorm", "GroupNormGrad", "Elu", "Softplus"),
    *("ReLU", "ReluGrad", "GeLU", "GeLUGrad", "SiLU", "SiLUGrad", "Sigmoid", "SigmoidGrad", "Tanh", "TanhGrad"),
    *("HSwish", "HSwishGrad", "HSigmoid", "HSigmoidGrad", "KLDivLoss", "SmoothL1Loss", "SmoothL1LossGrad"),
}


# These run a user's code, or use a queue, a table or a file.
_STATEFUL_PREFIXES = ("Custom", "PyFunc", "PyExecute", "GetNext", "Print", "TensorDump", "MapTensor", "Buffer")


def _get_user_primitive_names(base: type = ops.Primitive) -> set[str]:
    own = set() if base.__module__.startswith("mindspore.") else {base.__name__}
    return own.union(*map(_get_user_primitive_names, base.__subclasses__()))


def _bits(tensor: Any) -> Array:
    """A flat copy."""
    values: Array = tensor.asnumpy().flatten()
    return values.view(f"u{min(values.itemsize, 8)}")


def _from_bits(bits: Array, like: Any) -> Any:
    return Tensor(bits.view(like.asnumpy().dtype).reshape(like.shape))


class MindSporeTensors(Tensors):
    @functools.cached_property
    def _user_primitive_names(self) -> set[str]:
        return _get_user_primitive_names()

    def copy(self, tensor: Any, dtype: str | None = None, device: str | None = None) -> Any:
        """Through kernels where a gradient may flow: older operators are differentiated as the fix calls them."""
        own = dtype_name(tensor.dtype)
        if dtype not in (None, own):
            return tensor.astype(getattr(mindspore, str(dtype)))
        return tensor * 1 if own in (*HALF, "float32", "float64") else _from_bits(_bits(tensor), tensor)

    def write(self, target: Any, values: Any) -> None:
        with _no_grad():
            ops.assign(target, values.astype(target.dtype))

    def equal(self, a: Any, b: Any) -> bool:
        return np.array_equal(_bits(a), _bits(b))

    def largest(self, tensor: Any) -> float:
        return float(np.max(self.framework.host(tensor)))  # type: ignore[arg-type]

    def edited(self, tensor: Any, edit: Callable[[Array], object]) -> Any:
        bits = _bits(tensor)
        edit(bits.view(f"i{bits.itemsize}"))
        return _from_bits(bits, tensor)

    def is_stateless(self, op: Op) -> bool:
        name = op.name.removeprefix("mindspore.")
        return not name.startswith(_STATEFUL_PREFIXES) and name not in self._user_primitive_names

    def obstacle(self, op: Op, arguments: Kwargs, setting: Setting) -> str | None:
        """A kernel that fails makes MindSpore drop the gradient that it is recording, so none may be tried in vain."""
        on_cpu = mindspore.get_context("device_target") == "CPU"
        dtypes = {dtype_name(tensor.dtype) for _, tensor in tensors_of(arguments, self.framework)}
        if setting.on_cpu and not on_cpu:
            return "MindSpore runs the kernels of a process on one device"
        if on_cpu and "bfloat16" in dtypes:
            return "MindSpore has too few bfloat16 kernels for the CPU"
        if any(setting.widened(dtype) != dtype for dtype in dtypes):
            known = op.name.removeprefix("mindspore.") in _FLOAT64
            if not (on_cpu and known if setting.dtype == "float64" else on_cpu or known or op.name in TWINS):
                return f"MindSpore is not known to have a {setting.dtype} kernel for it"
        return None

    def adjusted(self, arguments: Kwargs, setting: Setting) -> Kwargs:
        if isinstance(dtype := arguments.get("dtype"), mindspore.Type) and is_float(dtype_name(dtype)):
            return arguments | {"dtype": getattr(mindspore, setting.widened(dtype_name(dtype)))}
        return arguments

    def is_scratch(self, op: Op, arguments: Kwargs, slot: str) -> bool:
        return op.name.startswith("mindspore.BatchNorm") and slot.isdigit() and slot != "0"
