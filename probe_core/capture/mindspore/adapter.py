"""Connects a session to MindSpore: cells, optimizers, loss scalers, gradients and operators."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import mindspore
from mindspore import amp, nn
from mindspore.graph import api

from probe_core.capture.arguments import tensors_of
from probe_core.capture.interfaces import Args, Kwargs, Op, Site, Watcher
from probe_core.capture.mindspore import cells, tensors
from probe_core.capture.mindspore.compiled import Compiled
from probe_core.capture.mindspore.environment import environment, ranks
from probe_core.capture.mindspore.mode import Mode
from probe_core.capture.mindspore.ops import describe_call, is_bookkeeping
from probe_core.capture.mindspore.patches import Patches
from probe_core.capture.mindspore.sites import Sites
from probe_core.capture.session import Session, is_probe_thread

Method = Callable[..., Any]

_HIDDEN_KERNELS = (
    "MindSpore does not report every kernel. Not seen, and not checked one by one: slices and concatenations, the "
    "gradient kernels of its older operators (convolution, norms, softmax, pooling, bias), and compiled optimizers. "
    "Their results are seen at the cells' borders and in the parameters."
)
_COMPILED = (
    "Code under mindspore.jit or in graph mode ran compiled. Not seen, and not checked: the cells and operators inside."
)
_COVERED = "The program has a dispatch mode of its own. The operators under it were not seen, and not checked."


class MindSporeAdapter:
    name = "mindspore"
    tensor_type: type = mindspore.Tensor
    layout = staticmethod(tensors.layout)
    storage = staticmethod(tensors.storage)
    host = staticmethod(tensors.host)
    begin_statistics = staticmethod(tensors.begin_statistics)
    fetch_statistics = staticmethod(tensors.fetch_statistics)
    begin_checksum = staticmethod(tensors.begin_checksum)
    compare_checksums = staticmethod(tensors.compare_checksums)
    weights = staticmethod(cells.weights)
    environment = staticmethod(environment)
    ranks = staticmethod(ranks)

    def __init__(self, session: Session) -> None:
        self.session, self.mode, self.sites, self.cells = session, Mode(self._operator), Sites(), cells.Cells()
        self.patches = Patches()
        self.compiled = Compiled(self.patches, self.cells, self._graph_begins, self._graph_ended, session.call_guarded)
        self.intercepting = False
        self.thread: int | None = None  # the one that trains
        self._muted = self._has_unscaled_loss = False
        self._trained_parameters: set[int] = set()  # the ids of those that an optimizer was built with
        self._met: set[int] = set()
        self._unseen: set[str] = set()
        self._awaited: dict[int, list[Callable[[Any], None]]] = {}  # who wants a parameter's gradient, by its id

    def install(self) -> None:
        self.patches.around(nn.Cell, "__call__", self._call)
        self._follow(nn.Cell, "__init__", self.cells.built)
        self.patches.around(api._PyNativeExecutor, "grad", self._differentiate)
        self.patches.around(api._PyNativeExecutor, "end_graph", self._end_forward)
        for optimizer in cells.OPTIMIZERS:
            self._follow(optimizer, "__init__", self._optimizer_built)
        for scaler in (amp.StaticLossScaler, amp.DynamicLossScaler):
            self.patches.around(scaler, "scale", self._scale_loss)
            self.patches.around(scaler, "adjust", self._adjust)
        self.compiled.install()

    def _follow(self, owner: type, name: str, event: Callable[[Any], None]) -> None:
        self.patches.after(owner, name, functools.partial(self.session.call_guarded, event))

    def uninstall(self) -> None:
        self.patches.switch(False)
        self.compiled.uninstall()

    def intercept(self, operators: bool) -> None:
        self.intercepting, self._met, self._unseen, self._awaited = operators, set(), set(), {}
        self.sites.forget()
        self.mode.switch(operators)
        if self.thread is None and self.session.step >= 0:
            self.thread = threading.get_ident()

    def site(self) -> Site:
        return self.sites.here(self.session.position)

    def _ours(self) -> bool:
        """Whether the running code belongs to the training: no other thread, and no watcher."""
        return not (self.session.over or self.session.inside_watcher) and self.thread in (None, threading.get_ident())

    def _leaves(self, value: Any) -> list[Any]:
        return [tensor for _, tensor in tensors_of(value, self)]

    def _operator(self, kernel: Any, args: Args) -> Any:
        if not self.intercepting or self._muted or self.compiled.running or is_bookkeeping(kernel.name):
            return kernel(*args)
        with self.unwatched():
            if not (call := self.session.call_guarded(self._describe_operator, kernel, args)):
                return kernel(*args)
            site, op, args, kwargs, is_recording = call
            result = self.session.run(site, op, args, kwargs)
            if is_recording:
                self.session.call_guarded(lambda: self.sites.made(site, self._leaves(result)))
        return result

    def _describe_operator(self, kernel: Any, args: Args) -> tuple[Site, Op, Args, Kwargs, bool]:
        """The last item says whether the call is recorded for a backward pass."""
        site, (op, args, kwargs) = self.site(), describe_call(kernel, args)
        if is_recording := site.phase in ("forward", "recompute") and api._pynative_executor.requires_grad():
            self.sites.used(site, self._leaves(args))
        return site, op, args, kwargs, is_recording

    def _call(self, original: Method, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        call_guarded = self.session.call_guarded
        if self.thread not in (None, threading.get_ident()):
            call_guarded(self._report_other_thread, cell)
        if not self._ours() or self.compiled.running:
            return original(cell, *args, **kwargs)
        if isinstance(cell, cells.OPTIMIZERS):
            return self._call_optimizer(original, cell, args, kwargs)
        if isinstance(cell, nn.TrainOneStepWithLossScaleCell):
            self.session.steps.loss_scaled = True
            output = original(cell, *args, **kwargs)
            call_guarded(self.session.steps.scaler_updated)
            return output
        if not call_guarded(self._enter, cell, args, kwargs):
            return original(cell, *args, **kwargs)
        try:
            output = original(cell, *args, **kwargs)
        except BaseException:
            self.sites.running.pop()
            raise
        call_guarded(self._leave, cell, output)
        return output

    def _report_other_thread(self, cell: Any) -> None:
        if self.session.watchers and not self.sites.backward and not is_probe_thread() and cells.has_weights(cell):
            self.session.report_other_thread(f"the forward pass of {type(cell).__name__}")

    def _enter(self, cell: Any, args: Args, kwargs: Kwargs) -> bool:
        session = self.session
        if self.sites.optimizing or (self.sites.running and not self.intercepting) or not cells.is_model(cell):
            return False
        if not self.sites.running and not self.sites.backward:
            session.steps.model_called(cell, has_weights := cells.has_weights(cell))
            if has_weights:
                session.begin_model_call(lambda: self._is_evaluation(cell))
            self.mode.switch(self.intercepting)  # a mode of the program's may have been in the way
        if self.intercepting:
            self.sites.used(self.site(), self._leaves((args, kwargs)))
            self._unseen |= {_COVERED} if self.mode.covered else set()
        self.sites.running.append(self._path(cell) if self.intercepting else "")
        if session.watching:
            session.call_guarded(lambda: session.tell("enter", self.site(), cell, args, kwargs))
        return True

    def _is_evaluation(self, cell: Any) -> bool:
        if api._pynative_executor.requires_grad() or self.session.steps.differentiated:
            return False
        is_trained = any(id(parameter) in self._trained_parameters for parameter in cell.get_parameters())
        return not self.session.steps.has_optimizer or (is_trained and not cell.training)

    def _leave(self, cell: Any, output: Any) -> None:
        running = self.sites.running
        try:
            outputs = self._leaves(output)
            if self.intercepting:
                self.sites.used(site := self.site(), outputs)
                self.session.tell("leave", site, cell, output, len(running) - 1)
        finally:
            running.pop()
        if not running and not self.sites.backward:
            whole = cells.has_weights(cell) and self.cells.root(cell) is cell
            self.session.steps.model_returned(whole, any(tensor._grad_node is not None for tensor in outputs))

    def _path(self, cell: Any) -> str:
        names, running = self.cells.names, self.sites.running
        if id(cell) not in self._met or names.path(cell) is None:
            root = self.cells.root(cell)
            if running and not cells.has_weights(root):  # such as a loss that `construct` builds on the spot
                return running[-1]
            self._meet(root)
        return names.path(cell) or ""

    def _meet(self, root: Any) -> None:
        parts = [(path, part) for path, part in self.cells.names.name(root) if id(part) not in self._met]
        if self.session.watching or not self.session.watchers:
            self._met |= {id(part) for _, part in parts}
            self.session.tell("meet", self.site(), parts)

    def _graph_begins(self, models: list[Any], optimizers: list[Any]) -> None:
        if self._ours() and not self.sites.optimizing:
            for model in models:
                if not self.sites.running:
                    self.session.steps.model_called(model, True)
                    self.session.begin_model_call(lambda: False)  # the graph may contain a backward pass
                if self.intercepting and id(model) not in self._met:
                    self._meet(model)
            self._unseen.add(_COMPILED)
            for optimizer in optimizers:
                self._begin_update(optimizer)

    def _graph_ended(self, optimizers: list[Any], result: Any) -> None:
        if optimizers and not self.sites.optimizing and "backward" not in self.session.activity.phases:
            self._record_loss(result)
        self._end_update(optimizers)

    def _end_forward(self, original: Method, executor: Any, target: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        """`output` is the result of the function that is differentiated next."""
        if not self.sites.backward:
            self.session.call_guarded(self._record_loss, output)
        return original(executor, target, output, *args, **kwargs)

    def _scale_loss(self, original: Method, scaler: Any, loss: Any) -> Any:
        self.session.call_guarded(self._record_loss, loss)
        self.session.steps.loss_scaled = self._has_unscaled_loss = True
        return original(scaler, loss)

    def _record_loss(self, output: Any) -> None:
        if self._has_unscaled_loss:  # `output` is the scaled value of the loss that was just recorded
            self._has_unscaled_loss = False
        elif self.session.watchers and self._ours():
            with self.unwatched():
                for tensor in self._leaves(output)[:1]:
                    if tensor.size == 1:
                        self.session.activity.record_loss(tensor)

    def _differentiate(self, original: Method, executor: Any, target: Any, grad: Any, weights: Any, *rest: Any) -> Any:
        """The backward pass. Its result ends with the weights' gradients; jit would compile a hook on a weight."""
        if not self._ours():
            return original(executor, target, grad, weights, *rest)
        self.session.steps.differentiated = True
        self.session.activity.phases.add("backward")
        self.session.call_guarded(self.sites.begin_backward)
        try:
            gradients = original(executor, target, grad, weights, *rest)
        finally:
            self.session.call_guarded(self.sites.end_backward)
        self.session.call_guarded(self._report_gradients, weights, gradients)
        return gradients

    def _report_gradients(self, weights: Any, gradients: Any) -> None:
        if self._awaited and not self.sites.backward:
            for weight, gradient in zip(self._leaves(weights)[::-1], self._leaves(gradients)[::-1], strict=False):
                for arrived in self._awaited.get(id(weight), ()):
                    arrived(gradient)
        if not self.session.steps.has_optimizer and self.session.measures_weights:  # the program updates them itself
            with self.unwatched():
                self.session.activity.record_weights(self._leaves(weights))

    def _optimizer_built(self, optimizer: Any) -> None:
        if self._ours():
            self._trained_parameters |= set(map(id, optimizer.parameters))
            self.session.steps.optimizer_built(optimizer)

    def _call_optimizer(self, original: Method, optimizer: Any, args: Args, kwargs: Kwargs) -> Any:
        self.sites.optimizing += 1
        try:
            self.session.call_guarded(self._begin_update, optimizer)
            output = original(optimizer, *args, **kwargs)
        finally:
            self.sites.optimizing -= 1
        parts = [part for _, part in optimizer.cells_and_names() if isinstance(part, cells.OPTIMIZERS)]
        self.session.call_guarded(self._end_update, parts)
        return output

    def _begin_update(self, optimizer: Any) -> None:
        if self.session.measures_weights:
            with self.unwatched():
                self.session.activity.record_trainer_step()
                rates = self.session.activity.learning_rates
                with contextlib.suppress(Exception):  # a schedule may run only inside a graph
                    rates += cells.get_learning_rates(optimizer)
                self.session.activity.record_weights(optimizer.parameters, has_zero_rate=0 in rates or not rates)

    def _end_update(self, optimizers: list[Any]) -> None:
        if optimizers and self._ours() and not self.sites.optimizing:
            self.session.activity.phases |= {"backward", "optimizer"}  # it takes gradients, which a graph may compute
            self.session.tell("updated", self.site()._replace(phase="optimizer"))
            for optimizer in optimizers:
                self.session.steps.optimizer_stepped(optimizer, outermost=optimizer is optimizers[-1])
            self.session.steps.scaler_updated()  # a program need never adjust its scaler

    def _adjust(self, original: Method, scaler: Any, grads_finite: Any) -> Any:
        result = original(scaler, grads_finite)
        if self._ours() and not grads_finite:  # the optimizer skips this step
            self.session.call_guarded(self.session.steps.scaler_updated)
        return result

    def encode(self, value: Any) -> Any:
        if isinstance(value, mindspore.Type):
            return {"dtype": tensors.dtype_name(value)}
        return {"object": type(value).__name__}

    def on_gradient(self, watcher: Watcher, tensor: Any, callback: Callable[[Site, Any], None]) -> None:
        def arrived(gradient: Any) -> None:
            if gradient is not None and self.session.watching:
                self.session.call(watcher, callback, self.site()._replace(phase="backward"), gradient)

        if isinstance(tensor, mindspore.Parameter):
            self._awaited.setdefault(id(tensor), []).append(arrived)
        elif (node := tensor._grad_node) is not None and not node.is_leaf():
            index = tensor._output_index
            node.register_prehook(lambda gradients: arrived(gradients[index]))

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        muted, self._muted = self._muted, True
        try:
            yield
        finally:
            self._muted = muted

    def sees_every_write(self) -> bool:
        return False

    def notes(self) -> list[str]:
        return [_HIDDEN_KERNELS, *sorted(self._unseen)]
