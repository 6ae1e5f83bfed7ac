"""Reports filter patterns that match no call."""

import difflib
from collections.abc import Callable, Iterable

from probe_core.capture.interfaces import Watcher
from probe_core.capture.selection import Filter, Selection, call_matches, module_matches, op_matches


class PatternUsage:
    """Collects the names of calls, and checks the patterns of a `Filter` or a `Selection` against them."""

    def __init__(self, call_filter: Filter) -> None:
        self.filter = call_filter
        self.operator_calls: set[tuple[str, str]] = set()  # module path, operator name
        self.module_calls: set[tuple[str, str]] = set()  # module path, class name

    def describe_unmatched(self, scope: str) -> list[str]:
        """One message for each pattern that selects no call. `scope` names the calls, as in `step 0`."""
        calls = self.operator_calls | self.module_calls
        modules = {module for module, _ in calls}
        ops = {op for _, op in self.operator_calls}
        short_ops = {_shorten_op(op) for op in ops}
        op_names = short_ops | ops | {".".join(op.split(".")[:2]) for op in ops}
        messages = []

        def check_pattern(option: str, pattern: str, is_matched: bool, get_names: Callable[[], Iterable[str]]) -> None:
            if not is_matched:
                nearest = _find_nearest_name(pattern, get_names())
                suggestion = f"; did you mean {nearest!r}?" if nearest else "."
                messages.append(f"The {option} pattern {pattern!r} matches no call in {scope}{suggestion}")

        def get_call_names() -> set[str]:
            return modules | op_names | {f"{module}:{_shorten_op(op)}" for module, op in self.operator_calls}

        for pattern in self.filter.modules:
            check_pattern("modules", pattern, any(module_matches(m, pattern) for m in modules), lambda: modules)
        selected_ops = {op for module, op in self.operator_calls if self._selects_module(module)}
        for pattern in self.filter.ops:
            check_pattern("ops", pattern, is_matched := any(op_matches(op, pattern) for op in ops), lambda: op_names)
            if is_matched and selected_ops and not any(op_matches(op, pattern) for op in selected_ops):
                messages.append(f"The ops pattern {pattern!r} matches no call of the selected modules in {scope}.")
        for option, pattern in self._get_call_patterns():
            check_pattern(option, pattern, any(call_matches(*call, pattern) for call in calls), get_call_names)
        return messages

    def _selects_module(self, module: str) -> bool:
        return not self.filter.modules or any(module_matches(module, pattern) for pattern in self.filter.modules)

    def _get_call_patterns(self) -> list[tuple[str, str]]:
        """The option name and the value of each pattern of the form `MODULE`, `OP` or `MODULE:OP`."""
        if not isinstance(selection := self.filter, Selection):
            return []
        bounds = [(option, p) for option, p in (("first", selection.first), ("last", selection.last)) if p]
        return bounds + [("tensors_for", pattern) for pattern in selection.tensors_for]


def describe_step(watcher: Watcher) -> str:
    """The `scope` of a watcher's calls. Ranks may run different modules."""
    _, rank_count = watcher.framework.ranks()
    return f"step {watcher.step}" + (f" of rank {watcher.rank}" if rank_count > 1 else "")


def _shorten_op(op: str) -> str:
    """`aten.mm.default` as `mm`."""
    return op.split(".")[:2][-1]


def _find_nearest_name(pattern: str, names: Iterable[str]) -> str | None:
    by_lowercase = {name.lower(): name for name in sorted(names)}
    matches = difflib.get_close_matches(pattern.strip().lower().replace("::", "."), by_lowercase, 1)
    return by_lowercase[matches[0]] if matches else None
