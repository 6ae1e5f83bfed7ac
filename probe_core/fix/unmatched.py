"""Warns about the patterns of an applied fix that match no call."""

import multiprocessing.util
from typing import Any

from probe_core.capture.interfaces import Args, Kwargs, Op, Site
from probe_core.capture.patterns import PatternUsage
from probe_core.capture.selection import Filter
from probe_core.capture.session import Session
from probe_core.progress import say

OBSERVED_STEP_COUNT = 10  # a long training gets the warning early; a shorter one gets it at exit


class UnmatchedPatternReporter:
    """A `Rewriter` that applies to no call, so that it sees each call ahead of the fix's own rewriter."""

    def __init__(self, session: Session, call_filter: Filter) -> None:
        self.session, self.usage = session, PatternUsage(call_filter)
        # A finalizer runs at most once, and also at the exit of a `multiprocessing.Process`.
        self._report_once = multiprocessing.util.Finalize(None, self._report, exitpriority=0)

    def applies(self, site: Site, op: Op) -> bool:
        if self.session.step >= OBSERVED_STEP_COUNT:
            if self._report_once.still_active():
                self._report_once()
        elif op.kind == "compute":
            self.usage.operator_calls.add((site.module, op.name))
        return False

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        return op.function(*args, **kwargs)

    def _report(self) -> None:
        scope = f"the first {OBSERVED_STEP_COUNT} steps" if self.session.step >= OBSERVED_STEP_COUNT else "this process"
        for message in self.usage.describe_unmatched(scope):
            say(f"apply_fix: {message}")
