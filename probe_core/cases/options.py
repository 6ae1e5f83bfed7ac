"""What users choose about cases: in options, under a job's `cases:` key, or in PROBE_GEN_CASE* variables."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, model_validator

from probe_core import folders
from probe_core.capture.patterns import PatternUsage
from probe_core.capture.plan import Plugin
from probe_core.capture.selection import Filter, op_matches
from probe_core.errors import UsageError
from probe_core.settings import validate

VARIABLE = "PROBE_GEN_CASE"
UNFINISHED = "unfinished-"  # begins the name of a case whose kernel has not returned
SUFFIX = ".case.json"

Data = Literal["binary", "text", "shapes", "print"]
Distribution = Literal["uniform", "gaussian"]
Measure = Literal["score", "DIFF1", "DIFF2", "DIFF3", "DIFF3_2", "DIFF4", "DIFF_KL"]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["dynamic", "fixed"]
Limits = dict[Measure, Limit | None]  # None: reported, and not judged


def _thresholds(value: Any) -> Any:
    if value == "judge":
        return {"score": 1.0}
    if value in ("dynamic", "fixed"):
        return {"DIFF1": value, "DIFF2": value}
    if not isinstance(value, str):
        return value
    pairs = [part.split("=") for part in value.replace(" ", "").split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{value!r} is not judge, dynamic, fixed, or a list such as DIFF1=3e-3,DIFF2=dynamic")
    return dict(pairs)


def _names(value: Any) -> Any:
    parts = re.split("[;,\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH COMMA}]", value) if isinstance(value, str) else value
    return [str(part).strip() for part in parts if str(part).strip()] if isinstance(parts, list | tuple) else parts


Thresholds = Annotated[Limits, BeforeValidator(_thresholds), Field(min_length=1)]


class OpChoice(BaseModel, extra="forbid"):
    ops: Annotated[list[str], BeforeValidator(_names)] = Field(
        default=[], description="`a;b` selects operators, `-a;-b` leaves them out, and `+a` keeps the real inputs of a."
    )

    def names(self, op: str, sign: str) -> bool:
        signed = (name for name in self.ops if (name[0] if name[0] in "+-" else "") == sign)
        return any(op_matches(op, name.removeprefix(sign)) for name in signed)

    def wants(self, op: str) -> bool:
        everything = all(name[0] in "+-" for name in self.ops)
        return (everything or self.names(op, "") or self.names(op, "+")) and not self.names(op, "-")

    def describe_unmatched(self, operator_names: Iterable[str], scope: str) -> list[str]:
        """Return one message for each pattern in `ops` that matches none of `operator_names`."""
        usage = PatternUsage(Filter(ops=[name.lstrip("+-") for name in self.ops]))
        usage.operator_calls = {("", name) for name in operator_names}
        return usage.describe_unmatched(scope)


class CaseOptions(OpChoice):
    """How cases are written. A word alone stands for `data`."""

    data: Data = Field(default="binary", description="Real inputs in side files or as text; recipes; or only print.")
    outputs: bool = Field(default=False, description="Keep the values of the outputs too.")
    distribution: Distribution = Field(default="uniform", description="Of the recipes.")
    seed: NonNegativeInt = Field(default=0, description="Of the recipes.")
    thresholds: Thresholds = Field(
        default={"score": 1.0}, description="judge, dynamic, fixed, or as in DIFF1=3e-3,DIFF4=1."
    )
    format: Literal["json", "prototxt"] = Field(
        default="json", description="prototxt: mlu-ops' format, wherever it fits."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else {} if value is True else value

    def data_of(self, op: str) -> Data:
        return "binary" if self.data == "shapes" and self.names(op, "+") else self.data


class RunOptions(OpChoice):
    device: str = Field(default="cpu", pattern=r"^[a-z_]+(:\d+)?$")
    thresholds: Thresholds | None = None  # in place of each case's own
    runs: int = Field(default=2, ge=2)
    jobs: int | None = Field(default=None, ge=1)
    time_limit: float = Field(default=600, gt=0)  # seconds for one case


def _switch(env: Mapping[str, str], suffix: str, highest: int) -> int | None:
    text = env.get(VARIABLE + suffix, "").strip()
    if text and text not in map(str, range(highest + 1)):
        raise UsageError(f"{VARIABLE}{suffix} is {text!r}; it takes a number from 0 to {highest}")
    return int(text) if text else None


def _from_variables(env: Mapping[str, str]) -> dict[str, Any]:
    mode, values = _switch(env, "", 3), _switch(env, "_DUMP_DATA", 2)
    if not mode:
        return {}
    real = "text" if values and not _switch(env, "_DUMP_DATA_FILE", 1) else "binary"
    return {
        "data": "print" if mode == 3 else "shapes" if mode == 1 or values == 0 else real,
        "ops": env.get(f"{VARIABLE}_OP_NAME", ""),
        "outputs": bool(_switch(env, "_DUMP_DATA_OUTPUT", 2)),
    }


class Live(NamedTuple):
    """Cases that are written while a command runs."""

    watchers: list[Plugin]  # to be added to the command's plan; none if no cases are wanted
    folder: Path

    def unfinished(self) -> list[str]:
        """Once the command has ended: a sentence for each kernel that raised or never returned."""
        paths = sorted(self.folder.glob(f"*/{UNFINISHED}*{SUFFIX}")) if self.watchers else []
        return [f"a call of {path.parent.name} did not return; its case is {path}" for path in paths]


def live(chosen: CaseOptions | Mapping[str, Any] | str | None, out: Path, env: Mapping[str, str]) -> Live:
    """What is `chosen` overrides the variables in `env`. Cases go to `out/cases`, unless a variable names a folder."""
    given = validate(CaseOptions, chosen).model_dump(exclude_unset=True) if chosen else {}
    switched, folder = _from_variables(env), out / "cases"
    if not chosen and not switched:
        return Live([], folder)
    options = validate(CaseOptions, switched | given)
    if parent := env.get(f"{VARIABLE}_DIR"):
        with folders.claim(Path(parent, "gen_case")) as folder:
            pass  # it is new or empty
    settings = {"out": str(folder), "options": options.model_dump()}
    return Live([Plugin(name="probe_core.cases.watcher:CaseWriter", options=settings, directory=folder)], folder)
