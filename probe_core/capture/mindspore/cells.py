"""Tells the cells of a model from MindSpore's scaffolding around it, and finds each cell's model."""

import functools
import weakref
from collections.abc import Collection, Iterator
from typing import Any

from mindspore import nn
from mindspore.experimental import optim

from probe_core.capture.interfaces import Kwargs
from probe_core.capture.names import Names

OPTIMIZERS = (nn.Optimizer, optim.Optimizer)
_SCAFFOLDING = ("mindspore.nn.wrap", "mindspore.train", "mindspore.boost", "mindspore.parallel")


@functools.cache
def _is_scaffolding(kind: type) -> bool:
    return any(base.__module__.startswith(_SCAFFOLDING) for base in kind.__mro__)


def is_model(cell: Any) -> bool:
    """Not an optimizer, nor what runs one, nor a wrapper such as `WithLossCell`: those leave no trace in paths."""
    return not _is_scaffolding(cell.__class__) and not any(
        isinstance(c, OPTIMIZERS) for c in (cell, *cell._cells.values())
    )


def has_weights(cell: Any) -> bool:
    return next(cell.get_parameters(), None) is not None


def weights(cell: Any) -> tuple[Kwargs, Kwargs]:
    """A parameter that is not trained, such as a moving mean, is what PyTorch calls a buffer."""
    own = {name: tensor for name, tensor in (cell._params | cell._buffers).items() if tensor is not None}
    trained = {name: tensor for name, tensor in own.items() if name in cell._params and tensor.requires_grad}
    return trained, {name: tensor for name, tensor in own.items() if name not in trained}


def get_learning_rates(optimizer: Any) -> list[float]:
    """Return the rates of the optimizer's next step."""
    if isinstance(optimizer, optim.Optimizer):
        rates = [group["lr"] for group in optimizer.param_groups]
    else:
        rates = optimizer.learning_rate if optimizer.is_group_lr else [optimizer.learning_rate]
        # A schedule is a cell. Its `construct` is called directly, since graph mode would compile a call of the cell.
        rates = [rate.construct(optimizer.global_step) if isinstance(rate, nn.Cell) else rate for rate in rates]
    return [float(f"{float(rate):.7g}") for rate in rates]  # the digits of float32


def _children(cell: Any) -> Iterator[tuple[str, Any]]:
    for name, child in cell._cells.items():
        while child is not None and _is_scaffolding(child.__class__) and len(child._cells) == 1:
            (child,) = child._cells.values()
        yield name, child


class Cells:
    """All cells of the process. Containers add children behind any hook's back, so parents are found on demand."""

    def __init__(self) -> None:
        self.names = Names(_children, has_weights)
        self._all: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._new: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def built(self, cell: Any) -> None:
        self._all[id(cell)] = self._new[id(cell)] = cell

    def root(self, cell: Any) -> Any:
        for parent in filter(is_model, list(self._new.values())):
            for _, child in _children(parent):
                self.names.adopted(parent, child)
        self._new.clear()
        return self.names.root(cell)

    def in_graph(self, parameters: Collection[int]) -> tuple[list[Any], list[Any]]:
        """The models and the optimizers of a compiled graph, which has the parameters of these ids."""
        cells = list(self._all.values())
        owners = [cell for cell in cells if is_model(cell) and any(id(p) in parameters for p in cell._params.values())]
        models = {id(root): root for root in map(self.root, owners)}
        optimizers = [
            cell for cell in cells if isinstance(cell, OPTIMIZERS) and not _state(cell).isdisjoint(parameters)
        ]
        return list(models.values()), optimizers


def _state(optimizer: Any) -> set[int]:
    return {id(p) for p in optimizer.get_parameters()} - {id(p) for p in optimizer.parameters}
