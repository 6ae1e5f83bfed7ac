"""Proves from its bytecode that a Python kernel has no state, so that running it again cannot change a training.

The test is an allowlist: a pure function reads only its arguments, constants, PyTorch's tensor functions and other
pure functions. Whatever the test does not recognize counts as state.
"""

import argparse
import builtins
import dis
import enum
import inspect
import types
from collections.abc import Mapping
from typing import Any

import torch

_CONSTANT_TYPES = (
    *(type(None), bool, int, float, complex, str, bytes, range, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_PURE_MODULES = {
    *("math", "_operator", "torch.functional", "torch.nn.functional"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft"),
}
_PURE_OBJECTS = (
    *(abs, all, any, bool, dict, divmod, enumerate, float, int, isinstance, len, list, map, max, min, pow, range),
    *(reversed, round, slice, sorted, str, sum, tuple, zip),
    *(AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError),
    *(torch.Tensor, torch.Size, torch.device, torch.finfo, torch.iinfo, torch.no_grad),
)
_NAMESPACE_TYPES = (types.ModuleType, types.SimpleNamespace, argparse.Namespace)
_STATEFUL_INSTRUCTIONS = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"}
_UNRESOLVED = object()


def is_pure(value: Any, callers: tuple[Any, ...] = ()) -> bool:
    """Whether `value` is a constant or a pure function. `callers` are the functions whose test is in progress."""
    if isinstance(value, _CONSTANT_TYPES) or any(value is known for known in (*_PURE_OBJECTS, *callers)):
        return True
    if isinstance(value, tuple | frozenset):
        return all(is_pure(item, callers) for item in value)
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(value).startswith("aten.")
    if isinstance(value, types.BuiltinFunctionType):
        return value.__module__ in _PURE_MODULES or value is getattr(torch._C._VariableFunctions, value.__name__, None)
    if not isinstance(value, types.FunctionType):
        return False
    if value.__globals__.get("__name__") in _PURE_MODULES:
        return True
    callers = (*callers, value)
    defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    closure = inspect.getclosurevars(value).nonlocals
    return is_pure(defaults, callers) and _is_code_pure(
        value.__code__, vars(builtins) | value.__globals__, closure, callers
    )


def _is_code_pure(
    code: types.CodeType, global_values: Mapping[str, Any], closure: Mapping[str, Any], callers: tuple[Any, ...]
) -> bool:
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        opname, name = instruction.opname, instruction.argval
        in_closure = opname.endswith("_DEREF") and name in closure
        if opname in _STATEFUL_INSTRUCTIONS or (in_closure and opname != "LOAD_DEREF"):
            return False
        if opname == "LOAD_GLOBAL" or in_closure:
            value = (closure if in_closure else global_values).get(name, _UNRESOLVED)
            if not _is_reference_pure(value, instructions[index + 1 :], callers):
                return False
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return all(_is_code_pure(inner, global_values, closure, callers) for inner in nested)


def _is_reference_pure(value: Any, following: list[dis.Instruction], callers: tuple[Any, ...]) -> bool:
    """Resolve a reference such as `torch.nn.functional.gelu`, which starts at `value`, and test its target."""
    for instruction in following:
        if instruction.opname == "CONTAINS_OP" and type(value) in (list, set, dict):
            return True
        if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        if isinstance(value, types.FunctionType):  # its attributes can hold state
            return False
        if not isinstance(value, (*_NAMESPACE_TYPES, torch._ops.OpOverloadPacket)):
            break
        value = getattr(value, instruction.argval, _UNRESOLVED)
    return is_pure(value, callers)
