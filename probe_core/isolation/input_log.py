"""Record the state of each file and directory that a command looks at, and detect later changes to them.

The log has one JSON line for each input: `[kind, path, state]`.
"""

import json
import os
import stat
import zlib
from collections.abc import Callable


def _describe_file(path: str) -> str:
    try:
        status = os.lstat(path or "/")
    except OSError:
        return "missing"
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return f"type {stat.S_IFMT(status.st_mode)}"


def _describe_listing(path: str) -> str:
    try:
        names = sorted(name for name in os.listdir(path or "/") if not _is_bytecode(name))
    except OSError:
        return "missing"
    return f"{len(names)} {zlib.crc32(os.fsencode('/'.join(names)))}"


def _is_bytecode(path: str) -> bool:
    """Python also checks the source file of cached bytecode, and any other process may update the cache."""
    return "__pycache__" in path


_DESCRIBERS: dict[str, Callable[[str], str]] = {"file": _describe_file, "listing": _describe_listing}


class InputLog:
    def __init__(self, log_path: str | None) -> None:
        """With no `log_path`, nothing is recorded. Each line is written at once, since the process may be killed."""
        self._file = open(log_path, "ab", buffering=0) if log_path else None  # noqa: SIM115 (open until exit)
        self._recorded: set[tuple[str, str]] = set()

    def record_file(self, path: str) -> None:
        self._record_input("file", path)

    def record_listing(self, path: str) -> None:
        self._record_input("listing", path)

    def _record_input(self, kind: str, path: str) -> None:
        if self._file and (kind, path) not in self._recorded and not _is_bytecode(path):
            self._recorded.add((kind, path))
            self._file.write(f"{json.dumps([kind, path, _DESCRIBERS[kind](path)])}\n".encode())


def find_changed_input(log_path: "os.PathLike[str]") -> str | None:
    """Return the path of the first input whose state differs from the log, or None if all are unchanged."""
    with open(log_path) as lines:
        entries = (json.loads(line) for line in lines if line.endswith("\n"))
        return next((path or "/" for kind, path, state in entries if _DESCRIBERS[kind](path) != state), None)
