"""The content of result.json."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from probe_core.findings import Cause, Phase, Verdict
from probe_core.numerics.error_map import ErrorMap
from probe_core.step_summary import CheckedStep

EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 3}


class Culprit(BaseModel):
    """One fault, placed at its earliest failing call."""

    op: str | None
    module: str
    phase: Phase
    step: int
    rank: int
    source: str | None
    calls: int
    checks: list[str]
    why: str
    cause: Cause
    call: int | None = None  # its row in the target dump's calls.parquet
    error_map: ErrorMap | None = None  # where in the tensor the wrong elements lie
    status: Literal["new", "known"] | None = None  # against the job's earlier runs; None where no history is kept
    since: datetime | None = None  # the run that first showed it
    reproducer: str | None = None  # a script's or a case's path, relative to the output folder

    @property
    def title(self) -> str:
        where = self.module or "the root module"
        return f"{self.op} in {where}" if self.op else where


class Waived(Culprit):
    """A fault that the job accepts for now. It does not fail the run."""

    reason: str
    until: date


class Change(BaseModel):
    """A version or a numeric switch that differs from the last passing run's. None means unset."""

    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.name}: {self.before or 'unset'} -> {self.after or 'unset'}"


class Night(BaseModel):
    """One run of a job, as a point of its trend."""

    time: datetime
    verdict: Verdict
    culprits: list[str]  # their titles
    checked: int
    failed: int


class CheckSummary(BaseModel):
    verdict: Verdict
    checked: int
    failed: int
    unchecked: int
    reasons: dict[str, int] = {}  # of the unchecked calls
    problems: list[str] = []  # why the check is not complete

    @property
    def counts(self) -> str:
        return f"{self.checked:,} checked, {self.failed:,} failed, {self.unchecked:,} not checked"


class Result(BaseModel):
    format: int = 1
    name: str | None = None
    verdict: Verdict
    culprits: list[Culprit]
    checks: dict[str, CheckSummary]
    steps: list[CheckedStep] = []  # what was checked
    not_run: dict[str, str] = {}  # a job's usual checks that this run left out, and why
    notes: list[str] = []
    environments: dict[str, dict[str, Any]] = {}
    waived: list[Waived] = []
    fixed: list[Culprit] = []  # of earlier runs: a check that had found them passed the same call in this run
    last_pass: datetime | None = None  # the job's last passing run before this one
    changes: list[Change] = []  # since then; filled in when this run does not pass
    trend: list[Night] = []  # oldest first; the last is this run

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]
