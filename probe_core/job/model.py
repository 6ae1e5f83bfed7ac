"""The keys of a job file."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, NonNegativeInt, model_validator

from probe_core.capture.dumping import SAME_DRAWS, DumpOptions, Numbers
from probe_core.capture.launch import Command
from probe_core.capture.plan import Plan
from probe_core.cases.options import CaseOptions
from probe_core.errors import UsageError
from probe_core.findings import Cause
from probe_core.free_benchmark.options import FreeBenchmarkOptions
from probe_core.isolation.launcher import Protection
from probe_core.job.expansion import expand_command
from probe_core.job.values import (
    Day,
    Device,
    Many,
    Moment,
    Seconds,
    Size,
    Text,
    Variable,
    Words,
    as_list,
    split_names,
    switch,
)
from probe_core.redaction import redact_text
from probe_core.shapes.options import ShapeOptions

CheckName = Literal["compare", "replay", "free_benchmark", "shapes", "nonfinite"]
SideName = Literal["target", "bench"]
HISTORY = Path("probe-runs/history")
_NAME_LIST_KEYS = ("modules", "ops", "phases", "tensors_for", "checks", "devices", "notify", "repeatable_ops")
DEFAULT_SHAPES_SECONDS = 8.0  # for a job that does not ask for the shape search


def _check_name(value: Any) -> Any:
    name, known = str(value).replace("-", "_"), get_args(CheckName)
    if name not in known:
        nearest = difflib.get_close_matches(name, known, 1)
        raise ValueError(f"no check {value!r}; " + (f"did you mean {nearest[0]}?" if nearest else f"use {known}"))
    return name


def _split_name_lists(fields: Any) -> Any:
    """Read `ops: mm, addmm` as a list of two, and likewise each key in `_NAME_LIST_KEYS`."""
    if not isinstance(fields, dict):
        return fields
    return fields | {key: split_names(fields[key]) for key in _NAME_LIST_KEYS if fields.get(key) is not None}


class _Keys(BaseModel, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _normalize_fields(cls, fields: Any) -> Any:
        """A key with no value keeps its default, and a list of one needs no brackets."""
        if not isinstance(fields, dict):
            return fields
        known = cls.model_fields
        lists = {name for name, field in known.items() if get_origin(field.annotation) is list}
        given = {key: value for key, value in fields.items() if value is not None or key not in known}
        return {key: as_list(value) if key in lists else value for key, value in _split_name_lists(given).items()}


class Side(_Keys):
    command: Words | None = Field(None, description="The training command. It runs without a shell.")
    env: dict[Variable, Text] = Field({}, description="Added to the command's environment.")
    devices: Many[Device] | None = Field(None, description="The cards that it needs. The default is all that it sees.")
    dump: Path | None = Field(None, description="A stored dump, in place of a command.")

    @model_validator(mode="after")
    def _validate_references(self) -> "Side":
        expand_command(self.command or [], self.env, working_directory=".")
        return self


class Target(Side):
    setup: Path | None = Field(None, description="A Python file that loads the back end, for cases and reproducers.")

    @model_validator(mode="after")
    def _one_source(self) -> "Target":
        if (self.command is None) == (self.dump is None):
            raise ValueError("give either `command` or `dump`")
        return self


class Bench(Side):
    baseline: Literal["last-pass"] | None = Field(None, description="Compare with the job's last passing run.")
    since: Moment | None = Field(None, description="Runs before this time are no baseline.")

    @model_validator(mode="after")
    def _one_source(self) -> "Bench":
        if [self.command, self.dump, self.baseline].count(None) != 2:
            raise ValueError("give one of `command`, `dump` and `baseline`")
        return self


class Waiver(_Keys):
    op: str | None = Field(None, description="The operator, as in mm or '*norm*'.")
    module: str | None = Field(None, description="The module, and all that it contains.")
    cause: Cause | None = None
    reason: str = Field(min_length=1)
    until: Day = Field(description="The last day on which it holds.")

    @model_validator(mode="after")
    def _names_something(self) -> "Waiver":
        if not self.op and not self.module:
            raise ValueError("a waiver needs an `op`, a `module` or both")
        return self


class Keep(_Keys):
    runs: NonNegativeInt | None = Field(None, description="The dumps of this many runs stay.")
    size: Size | None = Field(None, description="The newest dumps stay, up to this size in all.")


class Job(DumpOptions, _Keys):
    name: Text = Field("job", min_length=1, max_length=100)
    folder: Path = Field(Path(), description="Where commands run and paths start. The default is the job file's.")
    target: Target
    bench: Bench | None = None
    checks: Annotated[Many[Annotated[CheckName, BeforeValidator(_check_name)]], Field(min_length=1)] | None = None
    steps: Numbers | None = Field(  # type: ignore[assignment]
        None, description="Steps, counted from 0. The default is the first that updates a weight."
    )
    budget: Size | None = Field(ByteSize(20 << 30), description="Bytes of tensors for each dump.")
    same_draws: bool | None = Field(None, description="Draw random numbers alike on any device.")
    graph_dump: bool = Field(False, description="Use MindSpore's own dump, for graph mode and jit.")
    references: list[Path] = Field([], description="Python files with formulas for operators with no CPU kernel.")
    mappings: list[Path] = Field([], description="Files that pair the bench's names with the target's.")
    free_benchmark: Annotated[FreeBenchmarkOptions, BeforeValidator(_split_name_lists)] = Field(
        default_factory=FreeBenchmarkOptions
    )
    shapes: Annotated[ShapeOptions, BeforeValidator(_split_name_lists)] = Field(default_factory=ShapeOptions)
    cases: Annotated[CaseOptions | None, switch({})] = Field(None, description="Write operator cases.")
    time_limit: Seconds = Field(4 * 3600, description="For the whole job.")
    retries: Annotated[int, Field(ge=0, le=10)] = Field(1, description="After a fault of the infrastructure.")
    parallel: bool = Field(True, description="Whether runs of the commands may overlap.")
    write_through: list[Path] = Field([], description="Files and directories that the commands may really change.")
    trackers: bool = Field(False, description="Whether experiment trackers may create runs.")
    history: Annotated[Path | None, switch(HISTORY)] = Field(HISTORY, description="Its folder, or false.")
    record: bool = Field(True, description="Whether this run is added to the history.")
    waivers: list[Waiver] = []
    notify: list[Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")]] = Field([], description="Prefect blocks.")
    keep: Keep = Keep()

    @model_validator(mode="after")
    def _consistent(self) -> "Job":
        if not self.history and ((self.bench and self.bench.baseline) or self.keep != Keep()):
            raise ValueError("`baseline` and `keep` need the history")
        if self.cases and not self.target.command:
            raise ValueError("`cases` needs a target with a command")
        for check in self.checks or ():
            if lack := self.lacks(check):
                raise ValueError(f"checks: {check} needs {lack}")
        return self

    def lacks(self, check: CheckName) -> str | None:
        """What keeps a check from applying to this job."""
        if check == "compare" and not self.bench:
            return "a bench"
        if check in ("replay", "free_benchmark", "shapes") and self.graph_dump:
            return "operators that run one by one, and `graph_dump` is for compiled graphs"
        if check == "replay" and not (self.task == "tensor" and self.level == "all" and not self.only):
            return "the inputs and outputs of operators: `task: tensor`, without `level` and `only`"
        if check == "nonfinite" and self.level == "structure":
            return "values, which `level: structure` leaves out"
        if check in ("free_benchmark", "shapes") and not self.target.command:
            return "a target with a command"
        return None

    @property
    def slug(self) -> str:
        """The name, fit for a file's."""
        return re.sub(r"\W+", "-", self.name).strip("-")[:60] or "job"

    @property
    def draws_alike(self) -> bool:
        """A stored dump has made its draws already, so by default the target draws as it would alone."""
        if self.same_draws is None:
            return bool(self.target.command and self.bench and not self.bench.dump)
        return self.same_draws

    @property
    def selected_steps(self) -> list[int] | None:
        """None if each run searches for its step. MindSpore's own dump and `tokens` need the number in advance."""
        return self.steps or ([0] if self.graph_dump or self.tokens else None)

    @property
    def shape_options(self) -> ShapeOptions:
        """The shape search takes its full time only in a job that names it, or that sets one of its options."""
        if self.checks or self.shapes.model_fields_set:
            return self.shapes
        return self.shapes.model_copy(update={"time_budget": DEFAULT_SHAPES_SECONDS})

    def without_secrets(self, text: str) -> str:
        """Mask the secrets of both commands and of the environment in `text`."""
        return redact_text(text, self.command("target"), self.command("bench"))

    def path(self, path: Path) -> Path:
        return (self.folder / path.expanduser()).resolve()

    def side(self, name: SideName) -> Side:
        return (self.target if name == "target" else self.bench) or Side()

    def command(self, name: SideName = "target") -> Command:
        """Return the side's command, with variables and `~` expanded. `Side.command` and `Side.env` are not."""
        side = self.side(name)
        try:
            arguments, env = expand_command(side.command or [], side.env, str(self.folder))
        except ValueError as error:  # a cluster node may lack a variable that was set where the job was loaded
            raise UsageError(f"{name}: {error}") from None
        return Command(arguments, env, self.folder, self.time_limit)

    def build_protected_command(
        self, side: SideName, output_directory: Path, name: str, input_log: Path | None = None
    ) -> Command:
        """Return the side's command with its file writes redirected to `output_directory/writes/name`."""
        protection = Protection(output_directory, name, self.write_through, self.trackers, input_log)
        return self.command(side).with_protection(protection)

    def base_plan(self) -> Plan:
        """What all runs of the commands have in common. Each adds its watcher."""
        rewriters = [SAME_DRAWS] if self.draws_alike else []
        return Plan(rewriters=rewriters, steps=self.selected_steps, ranks=self.ranks, tokens=self.tokens, stop=True)
