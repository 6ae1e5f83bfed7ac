"""Connects a session to PyTorch: installs the hooks, and reports modules and operators."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from probe_core.capture.arguments import tensors_of
from probe_core.capture.interfaces import Args, Kwargs, Site, Watcher
from probe_core.capture.names import Names
from probe_core.capture.pytorch import checksums, tensors
from probe_core.capture.pytorch.compiler import hide_from_compiler, hide_method_from_compiler
from probe_core.capture.pytorch.environment import environment
from probe_core.capture.pytorch.mode import Mode
from probe_core.capture.pytorch.ops import describe_op
from probe_core.capture.pytorch.sites import Running, Sites
from probe_core.capture.pytorch.threads import TrainingThread, is_tracing
from probe_core.capture.pytorch.updates import UpdateEvents
from probe_core.capture.session import Session

_NAMED = {torch.dtype: "dtype", torch.device: "device", torch.layout: "layout", torch.memory_format: "memory_format"}


class TorchAdapter:
    name = "torch"
    tensor_type: type = torch.Tensor
    layout = staticmethod(tensors.layout)
    storage = staticmethod(tensors.storage)
    host = staticmethod(tensors.host)
    begin_statistics = staticmethod(tensors.begin_statistics)
    fetch_statistics = staticmethod(tensors.fetch_statistics)
    begin_checksum = staticmethod(checksums.begin_checksum)
    compare_checksums = staticmethod(checksums.compare_checksums)

    def __init__(self, session: Session) -> None:
        self.session, self.mode, self.sites = session, Mode(self._operator), Sites()
        self.names = Names(lambda module: module._modules.items(), _has_weights)
        self.intercepting = False
        self.thread = TrainingThread(session)
        self.updates = UpdateEvents(session, self.thread)
        self.devices: set[str] = set()
        self.autocast: set[str] = set()
        self._met: set[int] = set()
        self._lazy_modules: set[int] = set()  # the ids of those whose parameters are created by their first call
        self._installed, self._hooks = contextlib.ExitStack(), contextlib.ExitStack()

    def install(self) -> None:
        call_module: Callable[..., Any] = torch.nn.Module._call_impl
        run_backward: Callable[..., Any] = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
        call_guarded = self.session.call_guarded

        def call_watched_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or not call_guarded(self._enter, module, args, kwargs):
                return call_module(module, *args, **kwargs)
            try:
                output = call_module(module, *args, **kwargs)
            except BaseException:
                self.sites.running.pop()
                raise
            call_guarded(self._leave, module, output)
            return output

        def run_watched_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_dynamo_compiling():
                call_guarded(self.updates.begin_backward, outputs, kwargs.get("accumulate_grad"))
            return run_backward(outputs, *args, **kwargs)

        hide_from_compiler(call_watched_module, callees=False)
        hide_from_compiler(run_watched_backward, callees=False)
        self._replace(torch.nn.Module, "_call_impl", call_watched_module)
        self._replace(torch.autograd, "_engine_run_backward", run_watched_backward)
        self._follow(torch.optim.Optimizer, "__init__", self.updates.register_optimizer)

        def begin_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            _break_graph()
            call_guarded(self.updates.begin_update, optimizer, self.sites, self.intercepting)

        def end_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            _break_graph()
            call_guarded(self.updates.end_update, optimizer, self.sites)

        hide_from_compiler(begin_update, callees=True)
        hide_from_compiler(end_update, callees=True)
        for handle in (
            torch.nn.modules.module.register_module_module_registration_hook(self._make_hook(self._adopted)),
            optimizers.register_optimizer_step_pre_hook(begin_update),
            optimizers.register_optimizer_step_post_hook(end_update),
        ):
            self._installed.callback(handle.remove)

    def uninstall(self) -> None:
        self._installed.close()

    def intercept(self, operators: bool) -> None:
        self._hooks.close()
        if self.thread.identifier is None and self.session.step >= 0:
            self.thread.identifier = threading.get_ident()
            for scaler in _family(torch.amp.GradScaler):  # a vendor's scaler overrides these
                self._follow(scaler, "scale", self.updates.record_loss_scale)
                self._follow(scaler, "update", self.updates.end_scaled_step)
        if operators != self.intercepting:  # a region begins inside an operator call, where the mode is off the stack
            self.mode.switch(operators)
        self.mode.higher_order_operators.clear()
        self.intercepting, self._met, self._lazy_modules = operators, set(), set()
        self.updates.reset_step()
        self.sites, running = Sites(), self.sites.running
        self.sites.running = running

    def site(self) -> Site:
        return self.sites.here(self.session.position)

    def _replace(self, owner: object, name: str, function: Callable[..., Any]) -> None:
        self._installed.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, function)

    def _make_hook(self, event: Callable[..., None]) -> Callable[..., None]:
        """Wrap `event` so that it raises nothing into the program, and is skipped while the compiler traces."""

        def run_hook(*args: Any) -> None:
            if not torch.compiler.is_dynamo_compiling():
                self.session.call_guarded(event, *args)

        hide_from_compiler(run_hook, callees=True)
        return run_hook

    def _follow(self, owner: type, name: str, event: Callable[[Any], None]) -> None:
        """Report each call of a method, once it has returned."""
        if original := vars(owner).get(name):
            run_hook = self._make_hook(event)

            @functools.wraps(original)
            def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
                result = original(instance, *args, **kwargs)
                run_hook(instance)
                return result

            hide_from_compiler(method, callees=False)
            self._replace(owner, name, method)

    def _operator(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        session = self.session
        if not self.intercepting or not self.thread.is_current() or is_tracing():
            return function(*args, **kwargs)
        try:
            site, op = self.sites.here(session.position, args), describe_op(function)
        except Exception as error:
            session.abandon_step(error)
            op = None
        if op is None:
            return function(*args, **kwargs)
        self.thread.kernel_depth += 1
        try:
            return session.run(site, op, args, kwargs)
        finally:
            self.thread.kernel_depth -= 1

    def _enter(self, module: torch.nn.Module, args: Args, kwargs: Kwargs) -> bool:
        session, running = self.session, self.sites.running
        if (running and not self.intercepting) or not self.thread.runs_program() or _is_compiler_output(module):
            return False
        if not self.thread.is_current():
            if not _has_weights(module):
                return False
            if not self.thread.is_final:
                self.thread.identifier = threading.get_ident()
            if not self.thread.require_current(f"the forward pass of {type(module).__name__}"):
                return False
        recomputing = torch._C._current_autograd_node() is not None
        if not running and not recomputing:
            self._begin_outermost_call(module)
        path = self._path(module) if self.intercepting else ""
        if running and path == running[-1].path and _has_weights(module):  # a wrapper has stood for it
            return False
        if session.watching:
            self._note_autocast()
        running.append(Running(path, recomputing))
        if session.watching:
            session.call_guarded(lambda: session.tell("enter", self.site(), module, args, kwargs))
        return True

    def _begin_outermost_call(self, module: torch.nn.Module) -> None:
        has_weights = _has_weights(module)
        self.session.steps.model_called(module, has_weights)
        if has_weights:
            self.updates.begin_model_call(module)
            self.thread.is_final = True
        self.mode.switch(self.intercepting)  # a backward pass restores the mode stack, and a new thread has none

    def _leave(self, module: torch.nn.Module, output: Any) -> None:
        session, running = self.session, self.sites.running
        try:
            if session.watching:
                if id(module) in self._lazy_modules:
                    self._lazy_modules.remove(id(module))
                    self._meet_modules([(running[-1].path, module)])
                session.tell("leave", self.site(), module, output, len(running) - 1)
        finally:
            recomputing = running.pop().recomputing
        if not recomputing and not running:
            needs_gradient = any(tensor.requires_grad for _, tensor in tensors_of(output, self))
            session.steps.model_returned(_has_weights(module) and self.names.root(module) is module, needs_gradient)

    def _path(self, module: torch.nn.Module) -> str:
        if id(module) not in self._met or self.names.path(module) is None:
            root, running = self.names.root(module), self.sites.running
            if running and not _has_weights(root):  # such as a loss that `forward` builds on the spot
                return running[-1].path
            modules = [(path, part) for path, part in self.names.name(root) if id(part) not in self._met]
            self._lazy_modules |= {id(part) for _, part in modules if _is_lazy(part)}
            self._meet_modules(modules)
        return self.names.path(module) or ""

    def _meet_modules(self, modules: list[tuple[str, torch.nn.Module]]) -> None:
        for path, module in modules:
            parameters = self.weights(module)[0].values()
            self.sites.owners |= {key: path for parameter in parameters for key in tensors.get_tensor_ids(parameter)}
            self.devices |= {parameter.device.type for parameter in parameters}
        if self.session.watching or not self.session.watchers:
            self._met |= {id(module) for _, module in modules}
            self.session.tell("meet", self.site(), modules)

    def _note_autocast(self) -> None:
        for device in self.devices:
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                self.autocast.add(f"{device} {tensors.name_of(torch.get_autocast_dtype(device))}")

    def _adopted(self, parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
        if not self.session.over:
            self.names.adopted(parent, child)

    def encode(self, value: Any) -> Any:
        kind = _NAMED.get(type(value))
        return {kind: tensors.name_of(value)} if kind else {"object": type(value).__name__}

    def weights(self, module: torch.nn.Module) -> tuple[Kwargs, Kwargs]:
        def ready(own: Kwargs) -> Kwargs:
            return {name: t for name, t in own.items() if t is not None and not torch.nn.parameter.is_lazy(t)}

        return ready(module._parameters), ready(module._buffers)

    def on_gradient(self, watcher: Watcher, tensor: torch.Tensor, callback: Callable[[Site, Any], None]) -> None:
        def report_gradient(gradient: torch.Tensor | None) -> None:
            if gradient is not None and self.session.watching and not is_tracing():
                self.session.call(watcher, callback, self.site()._replace(phase="backward"), gradient)

        hook = torch.utils.hooks.unserializable_hook(self._make_hook(report_gradient))
        if tensor.requires_grad and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            self._hooks.callback(tensor.register_hook(hook).remove)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            yield

    def sees_every_write(self) -> bool:
        """Compiled kernels read and write memory without calling any operator."""
        compiler = sys.modules.get("torch._dynamo.utils")
        return not (compiler and compiler.counters.get("stats", {}).get("unique_graphs"))

    def notes(self) -> list[str]:
        return ([] if self.sees_every_write() else [_COMPILED]) + self.mode.get_notes()

    def environment(self) -> dict[str, Any]:
        scale = self.updates.loss_scale
        return environment(self.devices, self.autocast) | ({} if scale is None else {"loss_scale": scale})

    def ranks(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        return (int(rank), int(count)) if rank.isdigit() and count.isdigit() else (0, 1)


_COMPILED = (
    "Code under torch.compile ran compiled. Seen: what enters and leaves a compiled module, parameter gradients, and "
    "the operators that compiled code calls. Not seen, and not checked: generated kernels and the modules inside."
)


def _has_weights(module: torch.nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _break_graph() -> None:
    """Make the calling hook run in each step. The optimizer's own `step` is a graph of its own in any case."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()


def _is_lazy(module: torch.nn.Module) -> bool:
    return any(t is not None and torch.nn.parameter.is_lazy(t) for t in (module._parameters | module._buffers).values())


def _is_compiler_output(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) and "torch._dynamo" in sys.modules and not _has_weights(module)


def _family(base: type) -> set[type]:
    return {base}.union(*map(_family, base.__subclasses__()))


hide_method_from_compiler(Session, "call_guarded")
