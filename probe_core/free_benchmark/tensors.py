"""The tensor operations that the free benchmark needs from a framework."""

import contextlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from probe_core.capture.interfaces import Framework, Kwargs, Op
from probe_core.capture.selection import op_matches
from probe_core.numerics.dtypes import Array

HALF = ("float16", "bfloat16")
_ADAPTERS = {"torch": "pytorch:TorchTensors", "mindspore": "mindspore:MindSporeTensors"}


class Setting(NamedTuple):
    """Where and how precisely a call is run. The default changes nothing."""

    dtype: str | None = None  # float32 widens the 16-bit floats; float64 widens float32 too
    on_cpu: bool = False

    def widened(self, dtype: str) -> str:
        return self.dtype if self.dtype and dtype in (*HALF, "float32") else dtype


SAME, FLOAT32, ON_CPU, FLOAT64 = Setting(), Setting("float32"), Setting("float32", True), Setting("float64")


class Tensors(ABC):
    """Beyond this, tensors need `*` and `abs`.

    Dtypes go by the names of `Layout.dtype`. The methods that have a body hold knowledge about operators, and
    may be left as they are.
    """

    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    @abstractmethod
    def copy(self, tensor: Any, dtype: str | None = None, device: str | None = None) -> Any:
        """In fresh memory, with the same strides where the framework has them. `device` is a `Layout.device`."""

    @abstractmethod
    def write(self, target: Any, values: Any) -> None:
        """Overwrite a tensor with values of any dtype and device."""

    @abstractmethod
    def equal(self, a: Any, b: Any) -> bool:
        """Of tensors of one shape, dtype and device. A NaN equals itself."""

    @abstractmethod
    def largest(self, tensor: Any) -> float:
        """Of a real float tensor that is not empty; NaN if it holds one."""

    @abstractmethod
    def edited(self, tensor: Any, edit: Callable[[Array], object]) -> Any:
        """A copy of a real float tensor. `edit` changes its bits in place, as a flat array of signed integers."""

    def generators(self, arguments: Kwargs) -> Callable[[], bool] | None:
        """Save the random generators that a call may draw from; None if that cannot be done.

        The function that is returned puts them back, and says whether they had moved.
        """
        return None

    def outside_state(self) -> object:
        """Changes when an operator talks to other ranks, or uses other state that cannot be put back."""
        return None

    def is_builtin(self, op: Op) -> bool:
        """Whether the framework's own schema tells all that the operator does. A vendor's or a user's may not."""
        return True

    def is_stateless(self, op: Op) -> bool:
        """Whether `op` is known to change nothing but its arguments and the generators that `generators` restores."""
        return True

    def is_repeatable(self, op: Op, repeatable_ops: Sequence[str]) -> bool:
        """Whether an extra run of `op` leaves the training unchanged. The user vouches for `repeatable_ops`."""
        return self.is_stateless(op) or any(op_matches(op.name, pattern) for pattern in repeatable_ops)

    def obstacle(self, op: Op, arguments: Kwargs, setting: Setting) -> str | None:
        """Why the call cannot be run again in that setting."""
        return None

    def adjusted(self, arguments: Kwargs, setting: Setting) -> Kwargs:
        """With the arguments that name a dtype or a device changed to fit the setting."""
        return arguments

    def is_scratch(self, op: Op, arguments: Kwargs, slot: str) -> bool:
        """Whether that output or argument is the kernel's own business, and may hold anything."""
        return False

    def canonical(self, op: Op, arguments: Kwargs, result: Any, slot: str) -> Any:
        """A form of the result that all correct kernels share, such as the values that indices point at."""
        return result

    def rounds_once(self, op: Op, arguments: Kwargs) -> bool:
        """Whether the framework's own kernels add up all terms in float32, on every device."""
        return False

    def freedom(self, op: Op, arguments: Kwargs) -> str | None:
        """Why correct kernels may give unrelated results, as when two writes compete for one element."""
        return None

    def poisoning(self) -> AbstractContextManager[Any]:
        """In this block fresh memory holds NaN or the largest integer, where the framework can do that."""
        return contextlib.nullcontext()


def tensors_for(framework: Framework) -> Tensors:
    adapter: Tensors = pkgutil.resolve_name(f"{__package__}.{_ADAPTERS[framework.name]}")(framework)
    return adapter
