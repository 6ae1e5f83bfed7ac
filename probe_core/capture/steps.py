"""Where one step of a training ends and the next begins."""

import multiprocessing
import weakref
from collections.abc import Callable
from typing import Any


class Steps:
    """Turns what the program does into calls of `advance`, the first of which starts step 0."""

    def __init__(self, advance: Callable[[], None], last_token: int | None, ignore_optimizers: bool = False) -> None:
        self._advance, self._last_token, self._ignore_optimizers = advance, last_token, ignore_optimizers
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.started = False
        self._reset()

    def _reset(self) -> None:
        self._stepped: set[int] = set()
        self._called: set[int] = set()
        self.token = -1  # counts the step's calls of an outermost module with weights
        self.loss_scaled = self.differentiated = False

    def _next(self) -> None:
        self.started = True
        try:
            self._advance()
        finally:
            self._reset()

    @property
    def busy(self) -> bool:
        """Whether the open step has done any of a step's work."""
        return bool(self._called or self._stepped or self.differentiated)

    @property
    def has_optimizer(self) -> bool:
        return bool(self._optimizers)

    @property
    def awaits_optimizer(self) -> bool:
        return bool(self._optimizers) and self.differentiated and not self._stepped

    def optimizer_built(self, optimizer: Any) -> None:
        if self._ignore_optimizers:
            return
        self._optimizers.add(optimizer)
        if not self.started:
            self._next()

    def optimizer_stepped(self, optimizer: Any, outermost: bool) -> None:
        """A step ends when all optimizers have stepped. One that sits out a whole round is not waited for again."""
        again = id(optimizer) in self._stepped
        self._optimizers.add(optimizer)
        self._stepped.add(id(optimizer))
        idle = [other for other in self._optimizers if id(other) not in self._stepped]
        if outermost and not self.loss_scaled and (again or not idle):
            self._optimizers -= idle
            self._next()

    def scaler_updated(self) -> None:
        """An overflowing step skips the optimizer, so under a gradient scaler this is the end."""
        if self.loss_scaled:
            self._next()

    def model_called(self, module: Any, has_weights: bool) -> None:
        """With no optimizer, calling the same outermost module again begins the next step."""
        again = has_weights and id(module) in self._called and not self._optimizers and self._last_token is None
        # A worker of a process pool may preprocess data with a module that has no weights.
        if again or (not self.started and (has_weights or not multiprocessing.current_process().daemon)):
            self._next()
        self._called.add(id(module))
        self.token += has_weights

    def model_returned(self, whole: bool, needs_gradient: bool) -> None:
        """Inference ends when the whole model returns; if a backward pass may follow, the step stays open."""
        self.differentiated |= needs_gradient
        if self._optimizers or self.differentiated:
            return
        if whole if self._last_token is None else self.token >= self._last_token:
            self._next()
