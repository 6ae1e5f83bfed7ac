"""Output folders: nothing of the user's is overwritten, and two runs never share one."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from probe_core.errors import UsageError
from probe_core.output_files import COMMAND_FILES

StrPath = str | os.PathLike[str]
LOCK = ".probe-lock"
WRITES = "writes"  # the redirected writes of the user's command; never listed, moved or deleted
_INVENTORY = ".probe-files"  # one line for each file that a command wrote: the command, the mtime and the path
_BACKUP = ".probe-previous"  # the previous results, while a rerun is in progress


def existing(path: StrPath) -> Path:
    """An input file or folder, as an absolute path."""
    found = Path(path).expanduser().resolve()
    if not found.exists():
        raise UsageError(f"{found} does not exist")
    return found


def create(folder: StrPath) -> Path:
    path = Path(folder).expanduser().resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the output folder {path}: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise UsageError(f"the output folder {path} is not writable")
    return path


def refuse(path: Path, entry: str) -> UsageError:
    return UsageError(f"{path} already holds {entry}; choose a new or empty output folder")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a folder against other runs. The system drops the lock when its process dies."""
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another run is writing to {path}; choose another output folder") from None
    try:
        yield
    finally:
        lock.release()


def contents(path: Path) -> dict[str, int]:
    """Return the relative path and the mtime of each file and symlink below `path`, except `.probe-*` and `writes`."""
    mtimes, directories = {}, [path] if path.is_dir() else []
    while directories:
        for entry in directories.pop().iterdir():
            if entry.name.startswith(".probe-") or entry == path / WRITES:
                continue
            if entry.is_dir() and not entry.is_symlink():
                directories.append(entry)
            else:
                mtimes[str(entry.relative_to(path))] = entry.lstat().st_mtime_ns
    return mtimes


def remove_empty_directories(root: Path, directories: Iterable[Path]) -> None:
    """Remove each of the relative `directories`, and each of their ancestors below `root`, that is empty."""
    for directory in sorted({path for leaf in directories for path in (leaf, *leaf.parents) if path.name})[::-1]:
        with contextlib.suppress(OSError):
            (root / directory).rmdir()


def delete_files(root: Path, names: Collection[str]) -> None:
    """Delete the files `names` below `root`, and the directories that this leaves empty."""
    for name in names:
        (root / name).unlink(missing_ok=True)
    remove_empty_directories(root, {Path(name).parent for name in names})


def _move_files(source: Path, destination: Path, names: Collection[str]) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(destination / name)
    remove_empty_directories(source, {Path(name).parent for name in names})


@contextlib.contextmanager
def claim(directory: StrPath, command: str | None = None) -> Iterator[Path]:
    """Lock and yield an output directory that holds no file.

    With a `command` of `COMMAND_FILES`, the directory may hold the unchanged results of that command, or the partial
    files of a killed run of it. They are replaced, unless the block raises UsageError, which restores the results.
    """
    path = create(directory)
    _require_replaceable(path, command)  # before the lock file is created in a directory that is not ours
    with locked(path):
        _require_replaceable(path, command)
        with _replace_results(path, command) if command else contextlib.nullcontext():
            yield path


def _read_inventory(path: Path) -> set[str]:
    return set((path / _INVENTORY).read_text(encoding="utf-8").splitlines()) if (path / _INVENTORY).exists() else set()


def _list_command_files(path: Path, command: str) -> dict[str, str]:
    """Return the inventory line of each file below `path` whose name is one that `command` writes."""
    pattern = COMMAND_FILES[command]
    return {name: f"{command} {mtime} {name}" for name, mtime in contents(path).items() if pattern.fullmatch(name)}


def _require_replaceable(path: Path, command: str | None) -> None:
    inventory, lines = (_read_inventory(path), _list_command_files(path, command)) if command else (set(), {})
    for name in contents(path):
        if name not in lines or inventory.isdisjoint({lines[name], f"{command} running"}):
            raise refuse(path, name)


@contextlib.contextmanager
def _replace_results(path: Path, command: str) -> Iterator[None]:
    backup, inventory, running = path / _BACKUP, _read_inventory(path), f"{command} running"
    if running not in inventory:  # otherwise the backup holds the results from before the killed run
        shutil.rmtree(backup, ignore_errors=True)
    write_whole(path / _INVENTORY, "\n".join({*inventory, running}).encode())
    lines = _list_command_files(path, command)
    _move_files(path, backup, [name for name, line in lines.items() if line in inventory])
    delete_files(path, _list_command_files(path, command))
    try:
        yield
    except UsageError:
        delete_files(path, _list_command_files(path, command))
        _move_files(backup, path, contents(backup))
        raise
    finally:
        write_whole(path / _INVENTORY, "\n".join(_list_command_files(path, command).values()).encode())
        shutil.rmtree(backup, ignore_errors=True)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that a kill leaves the old content or the new, never a part."""
    draft = path.with_name(f".probe-{os.getpid()}-{path.name}")
    draft.write_bytes(content)
    draft.replace(path)
