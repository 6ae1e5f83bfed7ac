"""The watcher that runs each call again. It works on copies, so the training goes on as it would have."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from probe_core.capture.interfaces import Args, Ending, Framework, Kwargs, Op, Site, Watcher
from probe_core.capture.patterns import PatternUsage, describe_step
from probe_core.free_benchmark.calls import Call, Results, Unchecked
from probe_core.free_benchmark.journal import Journal, Row
from probe_core.free_benchmark.options import FreeBenchmarkOptions, Perturbation
from probe_core.free_benchmark.spread import Spread
from probe_core.free_benchmark.tensors import SAME, tensors_for
from probe_core.free_benchmark.trials import applies, trial, unchecked
from probe_core.numerics.precision import family
from probe_core.store.records import COMPUTING


class Pending(NamedTuple):
    site: Site
    call: Call  # on the program's own tensors
    perturbations: list[Perturbation]
    saved: Call | None = None  # on copies, from before it ran
    obstacle: Row | None = None
    rewind: Callable[[], bool] | None = None  # puts the random generators back to where they were before it ran
    outside: object = None


class FreeBenchmark(Watcher):
    def __init__(self, framework: Framework, step: int, rank: int, *, folder: str, **options: Any) -> None:
        super().__init__(framework, step, rank)
        self.options, self.tensors = FreeBenchmarkOptions(**options), tensors_for(framework)
        self.journal, self.spread = Journal(Path(folder), step, rank), Spread(self.tensors)
        self.pattern_usage = PatternUsage(self.options)

    def before(self, site: Site, op: Op, args: Args, kwargs: Kwargs) -> Pending | None:
        self.pattern_usage.operator_calls.add((site.module, op.name))
        wanted = self.options.wants(site.phase, site.module, op.name)
        if op.kind == "collective" and wanted:
            self.journal.call(site, op.name, [Row("unchecked", "a collective is never run twice")])
        if op.kind not in COMPUTING or not (wanted or self.spread.active):
            return None
        call = Call.of(self.tensors, op, args, kwargs)
        pending = Pending(site, call, [name for name in self.options.perturbations if wanted and applies(name, call)])
        try:
            return self._saved(pending) if pending.perturbations else pending
        except Exception as error:
            return pending._replace(obstacle=unchecked(error))

    def _saved(self, pending: Pending) -> Pending:
        call = pending.call
        if obstacle := call.obstacle(SAME):
            raise Unchecked(obstacle)
        random, builtin = call.op.kind_of(call.bound) == "random", self.tensors.is_builtin(call.op)
        if random or not builtin:
            pending = pending._replace(rewind=self.tensors.generators(call.bound))
        if random and not pending.rewind:
            raise Unchecked("it draws random numbers from a generator that cannot be put back")
        return pending._replace(saved=call.copied(), outside=None if builtin else self.tensors.outside_state())

    def after(self, kept: Pending, result: Any) -> Any:
        call = kept.call
        if not (results := call.results(result)):
            return result
        with contextlib.suppress(Exception):  # a tensor that cannot be read gets its reason from the trials
            self.spread.follow(kept.site, call, results, lambda: kept.saved)
        try:
            rows = self._rows(kept, kept.saved, results) if kept.saved else [kept.obstacle] if kept.obstacle else []
        except Exception as error:
            rows = [unchecked(error)]
        if rows:
            self.journal.call(kept.site, call.op.name, rows)
        return result

    def _rows(self, kept: Pending, saved: Call, results: Results) -> list[Row]:
        if kept.outside is not None and kept.outside != self.tensors.outside_state():
            raise Unchecked("it talks to other ranks, or keeps state that cannot be put back")
        if not self.tensors.is_repeatable(saved.op, self.options.repeatable_ops):
            name = ".".join(saved.op.name.split(".")[:2])
            raise Unchecked(
                f"{name} may have hidden state, so it is not run again; if it has none, allow it with "
                f"--repeatable-op {name}, or with free_benchmark.repeatable_ops in a job"
            )
        with contextlib.ExitStack() as afterwards:
            drew = False
            if kept.rewind and (resume := self.tensors.generators(kept.call.bound)):
                afterwards.callback(resume)
                drew, saved = kept.rewind(), replace(saved, prepare=kept.rewind)
            if stray := self._stray_writes(kept.call, saved):  # further runs would share what it spoils
                return [stray._replace(perturbation=name) for name in kept.perturbations]
            if drew or self.options.handler == "fix":  # the program may have got a rewriter's result, not the kernel's
                results = saved.run()
            environment = self.framework.environment() if family(saved.op.name) else {}  # for TF32 and HF32
            return [row for name in kept.perturbations for row in trial(name, saved, results, drew, environment)]

    def _stray_writes(self, call: Call, saved: Call) -> Row | None:
        """A row for an input that the kernel changed though its schema does not say so."""
        if not self.tensors.is_builtin(call.op):
            return None
        if self.options.handler == "fix":  # the kernel itself has not seen the program's tensors
            (call := saved.copied()).invoke()
        storage, equal = self.framework.storage, self.tensors.equal
        own = [storage(call.inputs[slot]) for slot in call.inputs if call.writes(slot)]
        inputs = {slot: call.inputs[slot] for slot in call.read if not call.writes(slot)}
        untouchable = {slot: x for slot, x in inputs.items() if not any(storage(x) is other for other in own)}
        if not (changed := [slot for slot, x in untouchable.items() if not equal(x, saved.inputs[slot])]):
            return None
        (again := saved.copied()).invoke()
        if not (slot := next((s for s in changed if not equal(again.inputs[s], saved.inputs[s])), None)):
            raise Unchecked("an input changed while it ran, but does not when it runs again")
        layout = call.layouts[slot]
        why = f"It changes its input {slot} ({layout.dtype}{list(layout.shape)}), which it should only read."
        return Row("fail", why, None, slot, layout.dtype, layout.shape)

    def end(self, ending: Ending) -> None:
        if not ending.happened:
            self.journal.discard()
            return
        if maker := self.spread.culprit(ending.loss_scaled):
            self.journal.nonfinite(*maker)
        notes = self.pattern_usage.describe_unmatched(describe_step(self)) + self.framework.notes()
        self.journal.end(ending.unfinished, notes, self.framework.environment())
