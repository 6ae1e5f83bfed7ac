"""Attaches to a run. `dump` and `save` are its public face; the checks plug in through `interfaces`."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import AbstractContextManager

    from probe_core.folders import StrPath


@overload
def dump(out: StrPath, command: None = None, **options: Any) -> AbstractContextManager[None]: ...
@overload
def dump(out: StrPath, command: str | Sequence[StrPath], **options: Any) -> int: ...
def dump(out: StrPath, command: str | Sequence[StrPath] | None = None, **options: Any) -> Any:
    """Dump a command and return its exit status; or, with no command, dump the body of a `with` block as one step.

    `options` are those of `probe dump`: task, steps, ranks, modules, ops, stop and so on. If the command succeeds
    and the dump is incomplete, the status is 3.
    """
    from probe_core.capture.dumping import DumpOptions, dump_command, dump_region
    from probe_core.capture.launch import Command
    from probe_core.cases.options import live
    from probe_core.errors import ProbeError
    from probe_core.isolation.launcher import Protection
    from probe_core.progress import say
    from probe_core.settings import validate

    cases, stop = (options.pop("cases", None), options.pop("stop", False)) if command else (None, False)
    directory, checked = Path(out).expanduser().resolve(), validate(DumpOptions, options)
    if command is None:
        return dump_region(directory, checked)
    plan, writing, training = checked.plan(directory), live(cases, directory, os.environ), Command.of(command)
    plan.watchers += writing.watchers
    if stop:
        # The script may have the same output directory, so only the steps' directories are left writable.
        plan.stop, plan.watchers[0].directory = True, None
        step_directories = re.escape(str(directory)) + r"/step\d+"
        training = training.with_protection(Protection(directory, "dump", shared_patterns=[step_directories]))
    ran = dump_command(training, plan, directory)
    for line in writing.unfinished():
        say(line)
    for problem in ran.problems:
        say(f"the dump in {directory} is incomplete: {problem}")
    if ran.problems and not ran.status:
        return ProbeError.exit_status
    return ran.status if ran.status >= 0 else 128 - ran.status


def save(name: str, value: Any) -> None:
    """Record a tensor, or a list, tuple or dict of them, and its gradient. Outside a dumped step this does nothing."""
    for session in getattr(sys.modules.get("probe_core.capture.session"), "SESSIONS", ()):
        if session.watching:
            site = session.call_guarded(session.adapter.site)
            session.tell("save", site, str(name), value)
