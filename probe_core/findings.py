"""What every check hands to the aggregation."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel, Field

from probe_core.numerics.error_map import ErrorMap
from probe_core.step_summary import CheckedStep, StepSummary

Verdict = Literal["pass", "fail", "incomplete"]
Phase = Literal["forward", "recompute", "backward", "optimizer"]
Cause = Literal[
    "kernel",  # the operator's result is wrong or unstable on its own inputs
    "nonfinite",  # the call made a NaN or an Inf, and it spread
    "received",  # a fault shows here, but began on another rank or before what was recorded
    "argument",  # the two runs call the operator with different arguments
    "weight",  # the two runs hold different parameters or buffers
    "data",  # the two runs are fed different values
    "random",  # the two runs draw different random numbers
    "program",  # the two runs compute different things in one module
    "shape",  # a compiler gives wrong values, or crashes, at some input size
]


class Finding(BaseModel, frozen=True):
    """One failing call."""

    cause: Cause
    op: str | None
    module: str
    why: str
    phase: Phase = "forward"
    step: int = 0
    rank: int = 0
    position: int = 0  # how many operator calls of the step came before; the same in every run of a command
    source: str | None = None
    call: int | None = None  # its row in the target dump's calls.parquet, if the check read that dump
    error_map: ErrorMap | None = None  # where in the tensor the wrong elements lie
    has_nonfinite_values: bool = False  # the call's result is wrong in NaN or Inf values
    proven: bool = True  # False if the size of an error between two runs is the only evidence
    upstream_positions: tuple[int, ...] | None = None  # for `program`: the calls that may have caused the difference

    @property
    def is_nonfinite(self) -> bool:
        return self.cause == "nonfinite" or self.has_nonfinite_values


class Outcome(BaseModel):
    """What one check found, and what it could not judge."""

    check: str
    checked: int = 0
    failed: int = 0
    reasons: Counter[str] = Field(default_factory=Counter)  # unchecked calls, by reason
    findings: list[Finding] = []
    suppressed: list[Finding] = []  # possible effects of `findings`; they count if those are waived
    problems: list[str] = []  # each one makes the check incomplete
    notes: list[str] = []
    environments: dict[str, dict[str, Any]] = {}  # of the runs that the check saw: "target", "bench"
    steps: list[CheckedStep] = []
    best_effort: bool = False  # what the check could not judge is listed, and does not make it incomplete

    def add_step(self, side: str, summary: StepSummary | None) -> None:
        """Record a step that the check examined. Other tools' dumps and unfinished steps have no summary."""
        if summary:
            self.steps.append(CheckedStep(**summary.model_dump(), side=side, checks=(self.check,)))

    def count(self, verdict: str, reason: str | None = None) -> None:
        """Add one call whose verdict is `unchecked`, `fail`, or any other that means it was judged."""
        if verdict == "unchecked":
            self.reasons[str(reason)] += 1
        else:
            self.checked += 1
            self.failed += verdict == "fail"

    @property
    def unchecked(self) -> int:
        return self.reasons.total()

    @property
    def shortfalls(self) -> list[str]:
        """Why this check cannot pass, whatever it found."""
        if self.problems or self.best_effort or self.checked >= max(self.unchecked, 1):
            return self.problems
        return [f"judged only {self.checked} of {self.checked + self.unchecked} calls"]

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.findings else "incomplete" if self.shortfalls else "pass"
