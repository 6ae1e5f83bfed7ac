"""The state of one watched process: which step it is in, and who watches."""

import contextlib
import multiprocessing.util
import os
import pkgutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from probe_core.capture import signals
from probe_core.capture.activity import StepActivity
from probe_core.capture.interfaces import Args, Ending, Framework, Kwargs, Op, Rewriter, Site, Watcher
from probe_core.capture.plan import VARIABLE, Plan
from probe_core.capture.step_search import PEER_TIMEOUT_SECONDS, StepSearch
from probe_core.capture.steps import Steps
from probe_core.errors import ProbeError, describe
from probe_core.progress import say
from probe_core.step_summary import StepSummary

T = TypeVar("T")
SESSIONS: list["Session"] = []  # those of this process, for `probe_core.save`
PROBE_THREAD_PREFIX = "precision-probe"  # starts the name of each thread on which a watcher runs the model


class Adapter(Framework, Protocol):
    """A `Framework` that also feeds its session with events. It is built from that session."""

    def install(self) -> None: ...

    def uninstall(self) -> None: ...

    def intercept(self, operators: bool) -> None:
        """A step begins, or the last has ended: forget the step before, and report operators or stop doing so."""

    def site(self) -> Site: ...


class Session:
    def __init__(self, plan: Plan, adapter: str, region: int | None = None) -> None:
        """A `region` is one step of that number, from the framework's first call until the caller ends it."""
        self.plan, self.region, self.step, self.position = plan, region, -1, 0
        self.watchers: list[Watcher] = []
        self.lock = threading.RLock()  # the backward pass runs on one thread for each device
        self.inside_watcher = False
        self.steps = Steps(self._advance, plan.tokens[1] if plan.tokens else None, plan.ignore_optimizers)
        self.search = StepSearch(plan.signals) if plan.steps is None else None
        self._selected_steps = frozenset(plan.steps or ())
        self._last_step = max(self._selected_steps, default=sys.maxsize)
        self._pid, self._local_rank_count = os.getpid(), 1
        self._reported_errors: set[str] = set()
        self._coverage_gap: str | None = None  # why the watchers miss a part of this step
        self.adapter: Adapter = pkgutil.resolve_name(adapter)(self)
        self.activity = StepActivity(self.adapter, 0)
        self.rewriters: list[Rewriter] = [plugin.build(self.adapter) for plugin in plan.rewriters]

    @property
    def watching(self) -> bool:
        if self.step < 0 and self.region is not None:
            self._advance()
        tokens = self.plan.tokens
        return bool(self.watchers) and (tokens is None or tokens[0] <= self.steps.token <= tokens[1])

    @property
    def over(self) -> bool:
        """Nothing is left to do in this process."""
        return self.step > self._last_step and not self.rewriters

    @property
    def measures_weights(self) -> bool:
        """Whether the step's summary is needed: for a watched step, and until the first update."""
        is_first_update_pending = self.activity.has_initial_weights and self.step <= self._last_step
        return bool(self.watchers or self.search or (self.plan.watchers and is_first_update_pending))

    def open(self) -> None:
        SESSIONS.append(self)
        self.adapter.install()
        self.adapter.intercept(bool(self.rewriters) or self.region is not None)

    def close(self) -> None:
        self.adapter.intercept(False)
        self.adapter.uninstall()
        SESSIONS.remove(self)

    def run(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Run one operator call of the program, and report it to the watchers."""
        watchers = self.watchers if self.watching else []
        self.position += 1
        kept = [(watcher, self._guard(watcher, watcher.before, site, op, args, kwargs)) for watcher in watchers]
        result = self._run_rewritten(site, op, args, kwargs) if self.rewriters else op.function(*args, **kwargs)
        for watcher, state in reversed(kept):
            if state is not None:
                result = self._guard(watcher, watcher.after, state, result, otherwise=result)
        return result

    def _run_rewritten(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Any:
        try:
            for rewriter in self.rewriters:
                if rewriter.applies(site, op):
                    return rewriter.run(op, args, kwargs)
        except Exception as error:
            failure = describe(error)
        else:
            return op.function(*args, **kwargs)
        result = op.function(*args, **kwargs)  # if the call itself is invalid, the program gets its own exception
        self.abandon_step(ProbeError(f"{op.name} could not be replaced, and ran unchanged ({failure})"))
        return result

    def tell(self, event: str, *args: Any) -> None:
        """Call the method of that name on each watcher."""
        for watcher in self.watchers if self.watching else ():
            self.call(watcher, getattr(watcher, event), *args)

    def call(self, watcher: Watcher, method: Callable[..., None], *args: Any) -> None:
        """Call into a watcher from the program's own code, where operators are being intercepted."""
        with self.adapter.unwatched():
            self._guard(watcher, method, *args)

    def call_guarded(self, function: Callable[..., T], *args: Any) -> T | None:
        """Call the probe's own code from the program. If it raises, the step is abandoned and None is returned."""
        try:
            return function(*args)
        except Exception as error:
            self.abandon_step(error)
            return None

    def _guard(self, watcher: Watcher, method: Callable[..., Any], *args: Any, otherwise: Any = None) -> Any:
        with self.lock:
            if watcher not in self.watchers:
                return otherwise
            self.inside_watcher = True
            try:
                return method(*args)
            except Exception as error:
                self.watchers = [other for other in self.watchers if other is not watcher]
                self._report_error(error)
                with contextlib.suppress(Exception):
                    watcher.end(Ending(describe(error)))
                return otherwise
            finally:
                self.inside_watcher = False

    def abandon_step(self, error: Exception) -> None:
        """End each watcher with the step marked unfinished."""
        with self.lock:
            self._report_error(error)
            with contextlib.suppress(Exception):
                for watcher in self.watchers:
                    self.call(watcher, watcher.end, Ending(describe(error)))
            self.watchers = []

    def report_other_thread(self, work: str) -> None:
        """Mark the step unfinished. The watchers continue, since the calls that they see can still show a fault."""
        self._coverage_gap = self._coverage_gap or f"{work} ran on another thread, and was not recorded"

    def _report_error(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            if self.watchers or describe(error) not in self._reported_errors:
                self._reported_errors.add(describe(error))
                message = f"step {max(self.step, 0)} is unfinished: {describe(error)}"
                signals.send(self.plan.signals, "failed", message)
                say(f"{message}; the training goes on unwatched")

    def begin_model_call(self, is_evaluation: Callable[[], bool]) -> None:
        """An outermost module with weights is called. A step search does not watch an evaluation before a step."""
        self.activity.phases.add("forward")
        if not self.search or self.activity.phases != {"forward"}:
            return
        was_evaluating, self.search.is_evaluating = self.search.is_evaluating, is_evaluation()
        if self.search.is_evaluating:
            self.search.count_inference(self.steps.has_optimizer)
        if self.search.is_evaluating != was_evaluating:
            self._end_watchers(Ending(happened=False))
            self._begin_watchers()
        self._end_exhausted_search()

    def restart_candidate(self) -> None:
        """In a step search, discard the step's calls so far, if no backward pass has used them."""
        if self.search and self.watchers and self.activity.phases <= {"forward"}:
            self._end_watchers(Ending(happened=False))
            self._begin_watchers()

    def _end_exhausted_search(self) -> None:
        """The program keeps running until it is stopped, since other ranks may reach their limit later."""
        if self.search and self.search.is_exhausted:
            self.search, self._last_step = None, -1
            signals.send(self.plan.signals, "done")

    def _begin_watchers(self) -> None:
        self.position, self._coverage_gap = 0, None
        rank, _ = self.adapter.ranks()
        is_selected = self.search.should_watch if self.search else self.step in self._selected_steps
        if is_selected and (self.plan.ranks is None or rank in self.plan.ranks):
            for plugin in self.plan.watchers:
                try:
                    self.watchers.append(plugin.build(self.adapter, self.step, rank))
                except Exception as error:
                    self._report_error(error)
            signals.send(self.plan.signals if self.search else None, "candidate")
        self.adapter.intercept(bool(self.watchers or self.rewriters))

    def _end_watchers(self, ending: Ending) -> None:
        for watcher in self.watchers:
            self.call(watcher, watcher.end, ending)
        if self.watchers and self.search and not ending.happened:
            signals.send(self.plan.signals, "discarded")
        if self.watchers and ending.happened and ending.summary:
            signals.send(self.plan.signals, "watched", ending.summary.model_dump_json())
            if self._coverage_gap:
                signals.send(self.plan.signals, "failed", f"step {self.step} is unfinished: {self._coverage_gap}")
        self.watchers = []

    def _build_summary(self) -> StepSummary:
        self.activity.is_skipped |= self.steps.loss_scaled and "optimizer" not in self.activity.phases
        with self.adapter.unwatched():
            return self.activity.build_summary(self.steps.has_optimizer, self.plan.is_automatic)

    def end(self, unfinished: str | None = None, happened: bool = True) -> StepSummary:
        """End the current step. If it ends a step search, it becomes the last step."""
        summary = self.call_guarded(self._build_summary) or StepSummary(step=self.step)
        if self.search and happened:
            is_accepted = self.search.accept_step(summary, bool(self.watchers), self._local_rank_count)
            if is_accepted or unfinished or self._reported_errors:
                self.search, self._last_step = None, self.step
            else:
                happened = False
        self._end_watchers(Ending(unfinished or self._coverage_gap, happened, self.steps.loss_scaled, summary))
        return summary

    def _advance(self) -> None:
        if self.step < 0 and any(other.step >= 0 and other.plan == self.plan for other in SESSIONS):
            say(f"only the framework that began first is watched, not {self.adapter.name}")
            self._retire()
            return
        if self.step >= 0 and self.region is not None:
            return
        previous = None
        if self.step >= 0:
            previous = self.end()
            if self.plan.stop and self.step == self._last_step:
                self.stop()
            self._end_exhausted_search()
        elif self.region is None:
            self._pid = os.getpid()
            self._local_rank_count = int(os.environ.get("LOCAL_WORLD_SIZE") or self.adapter.ranks()[1])
            signals.send(self.plan.signals, "started", self._local_rank_count)
            multiprocessing.util.Finalize(None, self._exit, exitpriority=0)  # atexit, also in a Process's child
        self.step = self.step + 1 if self.region is None else self.region
        self.activity = StepActivity(self.adapter, self.step, previous)
        self.activity.has_initial_weights &= self.region is None
        self._begin_watchers()

    def stop(self) -> None:
        """Wait for the launcher to end the command. A rank that exits could break the last collective of the others."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        signals.send(self.plan.signals, "done")
        time.sleep(PEER_TIMEOUT_SECONDS)
        os._exit(0)

    def _exit(self) -> None:
        if os.getpid() != self._pid:
            return
        error, is_busy = getattr(sys, "last_value", None), self.steps.busy
        if error is not None:
            self.end(f"the program failed with {type(error).__name__}", is_busy or self.step == 0)
        elif self.steps.awaits_optimizer and ("backward" in self.activity.phases or not self.search):
            self.end("the program ended before its optimizer's step")
        else:
            self.end(happened=is_busy)
        if self.step <= self._last_step:
            signals.send(self.plan.signals, "exited", self.step + is_busy)

    def forked(self) -> None:
        """A child of a running training, such as a data-loader worker, watches nothing."""
        if self.step >= 0:
            self.lock = threading.RLock()
            self._retire()

    def _retire(self) -> None:
        self.plan, self.step, self.watchers, self.rewriters = Plan(), 1, [], []
        self.search, self._selected_steps, self._last_step = None, frozenset(), 0
        self.adapter.intercept(False)


def is_probe_thread() -> bool:
    return threading.current_thread().name.startswith(PROBE_THREAD_PREFIX)


def same_draws(framework: Framework) -> Rewriter:
    """Each adapter's package has its own."""
    package = type(framework).__module__.rpartition(".")[0]
    rewriter: Rewriter = pkgutil.resolve_name(f"{package}.draws:SameDraws")(framework)
    return rewriter


def _forked() -> None:
    for session in SESSIONS:
        session.forked()


os.register_at_fork(after_in_child=_forked)


def attach(adapter: str) -> None:
    """Follow the plan in the environment."""
    plan = Plan.model_validate_json(os.environ[VARIABLE])
    try:
        Session(plan, adapter).open()
    except Exception as error:
        signals.send(plan.signals, "attach_failed", describe(error))
        raise
    signals.send(plan.signals, "attached")
