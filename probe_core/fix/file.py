"""fix.json."""

from typing import Literal

import orjson
from pydantic import BaseModel

from probe_core.capture.plan import Plugin
from probe_core.errors import UsageError
from probe_core.folders import StrPath, existing
from probe_core.free_benchmark.options import Remedy
from probe_core.settings import validate

FILE = "fix.json"


class Fix(BaseModel, extra="forbid"):
    """A call is fixed if it matches each of the two lists that is not empty. If both are, none is."""

    format: Literal[1] = 1
    ops: list[str] = []
    modules: list[str] = []
    remedy: Remedy = "float32"
    repeatable_ops: list[str] = []  # custom operators that have no hidden state
    framework: Literal["torch", "mindspore"] = "torch"
    status: Literal["found", "not_needed", "not_found"] = "found"
    why: str = ""
    runs: int = 0  # of the target, in the search

    def rewriters(self) -> list[Plugin]:
        options = self.model_dump(include={"ops", "modules", "remedy", "repeatable_ops"})
        rewriter = Plugin(name="probe_core.free_benchmark.rewriter:Fixed", options=options)
        return [rewriter] if self.ops or self.modules else []

    @property
    def exit_status(self) -> int:
        return int(self.status == "not_found")


def read_fix(file: StrPath) -> Fix:
    """`file` may also be the folder that holds it."""
    path = existing(existing(file) / FILE if existing(file).is_dir() else file)
    try:
        fix = validate(Fix, orjson.loads(path.read_bytes().decode("utf-8-sig")), path)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 JSON: {error}") from None
    if fix.status == "not_found":
        raise UsageError(f"{path} holds no fix: the search found none")
    if fix.status == "found" and not fix.rewriters():
        raise UsageError(f"{path} names no ops and no modules")
    return fix
