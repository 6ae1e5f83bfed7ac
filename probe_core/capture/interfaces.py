"""The two seams of the capture: a `Framework` adapter below it, and the `Watcher`s of the checks above it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from probe_core.findings import Phase
from probe_core.numerics.dtypes import Array
from probe_core.step_summary import StepSummary
from probe_core.store.records import Kind, Layout, Statistics

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Site(NamedTuple):
    """Where in the step a call happens."""

    position: int
    phase: Phase
    module: str
    node: str | None
    source: str | None  # models.py:28
    file: str | None


@dataclass(frozen=True, eq=False)
class Op:
    """An operator, as its schema describes it."""

    name: str
    function: Callable[..., Any]
    kind: Kind
    arguments: tuple[str, ...]  # the names, in order
    defaults: Mapping[str, Any] = field(default_factory=dict)
    writes: frozenset[str] = frozenset()  # arguments that it changes in place
    ignores: frozenset[str] = frozenset()  # arguments whose values it does not read, and which may be garbage
    draws_if: str | None = None  # it draws random numbers only where this argument is not zero

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """Every argument by name, in the schema's order."""
        bound = dict(zip(self.arguments, args, strict=False))
        for name in self.arguments[len(args) :]:
            bound[name] = kwargs[name] if name in kwargs else self.defaults.get(name)
        return bound

    def kind_of(self, bound: Kwargs) -> Kind:
        return "random" if self.draws_if and bound[self.draws_if] else self.kind


class Framework(Protocol):
    """What the shared logic needs from PyTorch or MindSpore."""

    name: str
    tensor_type: type

    def layout(self, tensor: Any) -> Layout: ...

    def storage(self, tensor: Any) -> object | None:
        """An object, weakly referenceable, that lives as long as the tensor's memory and is shared by its views."""

    def host(self, tensor: Any) -> Array | None:
        """The values, not copied where possible: valid while the tensor lives unchanged. None if it has none."""

    def begin_statistics(self, tensor: Any) -> object | None:
        """Start the statistics on the tensor's accelerator, without waiting. None if the host should take them."""

    def fetch_statistics(self, pending: Sequence[Any]) -> list[Statistics]: ...

    def begin_checksum(self, tensor: Any) -> object | None:
        """Start a checksum on the tensor's accelerator, without waiting. None if the host should compute it."""

    def compare_checksums(self, pairs: Sequence[tuple[Any, Any]]) -> bool:
        """Return whether any pair of results of `begin_checksum` differs."""

    def encode(self, value: Any) -> Any:
        """An argument that is no tensor, container, number or text, as JSON."""

    def weights(self, module: Any) -> tuple[Kwargs, Kwargs]:
        """The module's own parameters, and its own buffers."""

    def on_gradient(self, watcher: "Watcher", tensor: Any, callback: Callable[[Site, Any], None]) -> None:
        """Call back, on the watcher's behalf, with the tensor's gradient if this step computes one."""

    def unwatched(self) -> AbstractContextManager[Any]:
        """Operators called in this block reach neither us nor the program's own modes."""

    def sees_every_write(self) -> bool: ...

    def notes(self) -> list[str]:
        """What the step did out of our sight."""

    def environment(self) -> dict[str, Any]:
        """Versions, devices and each switch that affects numerics. Never a secret."""

    def ranks(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""


class Ending(NamedTuple):
    """How a step ended."""

    unfinished: str | None = None  # why it is not whole
    happened: bool = True  # False after the last step of a training, and for a step that the step search rejects
    loss_scaled: bool = False
    summary: StepSummary | None = None


class Watcher:
    """Observes one step; a new one is built for each, with its plugin's options as further keyword arguments.

    Operators that a watcher calls are not watched. An exception in any method ends the watcher, through `end`,
    and the training goes on.
    """

    def __init__(self, framework: Framework, step: int, rank: int) -> None:
        self.framework, self.step, self.rank = framework, step, rank

    def before(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Called ahead of each operator. Whatever it returns, unless None, goes to `after`."""

    def after(self, kept: Any, result: Any) -> Any:
        """Returns the result that the program continues with."""
        return result

    def meet(self, site: Site, modules: Iterable[tuple[str, Any]]) -> None:
        """The step's first call into a model: all of its modules, by path."""

    def enter(self, site: Site, module: Any, args: Args, kwargs: Kwargs) -> None:
        """A module is about to run."""

    def leave(self, site: Site, module: Any, output: Any, depth: int) -> None:
        """A module has returned to `depth` modules that are still running."""

    def save(self, site: Site, name: str, value: Any) -> None:
        """The program called `probe_core.save`."""

    def updated(self, site: Site) -> None:
        """An optimizer has taken its step."""

    def end(self, ending: Ending) -> None:
        """Called once, last."""


class Rewriter(Protocol):
    """Changes how some operators run. It is built once, from the `Framework` and its plugin's options."""

    def applies(self, site: Site, op: Op) -> bool: ...

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any: ...
