"""Keeps out of the way of MindSpore's compilers, and learns what a compiled graph holds."""

from collections.abc import Callable
from typing import Any

from mindspore import nn
from mindspore.graph import api
from mindspore.graph._utils.pijit_context import PIJitCaptureContext
from mindspore.graph.jit_context import jit_context

from probe_core.capture.mindspore.cells import Cells
from probe_core.capture.mindspore.patches import Patches


class Compiled:
    """The compilers read the source of the methods that they meet, so `patches` are lifted while one is at work.

    `begins` gets the models and the optimizers of a graph that is about to run. `ended` gets the optimizers and the
    result, once it has run. `call_guarded` keeps an exception of these and of this class from the program.
    """

    def __init__(
        self,
        patches: Patches,
        cells: Cells,
        begins: Callable[[list[Any], list[Any]], None],
        ended: Callable[[list[Any], Any], None],
        call_guarded: Callable[..., Any],
    ) -> None:
        self._call_guarded = call_guarded
        self._patches, self._cells, self._begins, self._ended = patches, cells, begins, ended
        self._own, self._depth = Patches(), 0
        self._graphs: dict[str, set[int]] = {}  # the ids of each one's parameters
        self._optimizers: list[Any] = []
        self._runs = False  # whether the graph is to be run, not just compiled

    @property
    def running(self) -> bool:
        return bool(self._depth or jit_context())

    def install(self) -> None:
        self._own.around(api._JitExecutor, "__call__", self._run)
        self._own.around(nn.Cell, "compile_and_run", self._run)
        self._own.around(api._JitExecutor, "compile", self._compile)
        self._own.around(api._CellGraphExecutor, "compile", self._compile)
        self._own.around(PIJitCaptureContext, "__enter__", self._enter_bytecode)
        self._own.after(PIJitCaptureContext, "__exit__", lambda _: self._descend(-1))

    def uninstall(self) -> None:
        self._own.switch(False)

    def _descend(self, levels: int) -> None:
        self._depth += levels
        self._patches.switch(not self._depth)

    def _enter_bytecode(self, original: Callable[[Any], None], context: Any) -> None:
        if not self.running:
            self._call_guarded(self._begins, [], [])
        self._descend(1)
        original(context)

    def _run(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.running:
            return original(*args, **kwargs)
        self._runs, self._optimizers = True, []
        self._descend(1)
        try:
            result = original(*args, **kwargs)
        finally:
            self._runs = False
            self._descend(-1)
        optimizers, self._optimizers = self._optimizers, []
        self._call_guarded(self._ended, optimizers, result)
        return result

    def _compile(self, original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Called before each run of a graph, also of one that is compiled already."""
        runs, self._runs = self._runs, False
        self._descend(1)
        try:
            result = original(executor, *args, **kwargs)
        finally:
            self._descend(-1)
        if runs:
            self._call_guarded(self._inspect_graph, executor, result)
        return result

    def _inspect_graph(self, executor: Any, compile_result: Any) -> None:
        graph = compile_result if isinstance(compile_result, str) else compile_result[0]
        if graph not in self._graphs:
            self._graphs[graph] = set(map(id, executor._graph_executor.get_params(graph).values()))
        models, self._optimizers = self._cells.in_graph(self._graphs[graph])
        self._begins(models, self._optimizers)
