"""The two processes that try a case, and what they send back. The reference never loads the back end under test."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from probe_core.capture.launch import Command
from probe_core.capture.plan import VARIABLE, Plan, Plugin
from probe_core.cases.case import Case, Place, Tensor
from probe_core.errors import ProbeError
from probe_core.process import NO_PLUG_INS
from probe_core.worker import Worker

BACKEND, MINDSPORE, REFERENCE = (f"probe_core.cases.{name}" for name in ("pytorch", "mindspore", "reference"))


class Runs(NamedTuple):
    """What the kernel under test did with one case."""

    results: list[dict[Place, Tensor]]  # each distinct outcome, once
    counts: list[int]  # how many runs had it
    seconds: float | None = None  # of the quickest run
    error: str | None = None  # what it raised


class Grade(NamedTuple):
    verdict: Literal["pass", "fail", "unchecked"]
    score: float | None = None  # the judge's error over its limit
    why: str | None = None
    errors: Mapping[str, float] = {}  # by measure, of the worst result
    limits: Mapping[str, float] = {}


def module_for(op: str) -> str:
    return MINDSPORE if op.startswith("mindspore.") else BACKEND


def reference_side(references: Sequence[Path] = (), env: Mapping[str, str] = {}) -> Worker:
    return Worker.of(REFERENCE, {**env, **NO_PLUG_INS}, references)


def ask_objection(reference: Worker, case: Case, seconds: float) -> str | None:
    """Why the reference does not take this call, or gave no answer."""
    try:
        reason: str | None = reference.call(f"{REFERENCE}:objection", case, seconds=seconds)
    except ProbeError as error:
        return str(error)
    return reason


def backend_side(setup: Path | None, cwd: Path, env: Mapping[str, str], module: str = BACKEND) -> Worker:
    return Worker.of(module, env, setup, cwd)


def backend_inside(command: Command, step: int, rank: int) -> Worker:
    """The training's own process, halted at the start of that step."""

    def watched(address: str) -> Command:
        server = Plugin(name=f"{BACKEND}:Server", options={"address": address})
        plan = Plan(watchers=[server], steps=[step], ranks=[rank], stop=True)
        return dataclasses.replace(command, env={**command.env, VARIABLE: plan.model_dump_json()})

    return Worker(watched, f"{BACKEND}:prepare", None, None)
