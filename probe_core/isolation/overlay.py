"""A copy-on-write view of the file system.

A *virtual* path is what the command sees. The *lower* layer is the real file system, which is only read. The *upper*
layer is a directory that receives each write, under the file's absolute path. A *shared* path has no layers: the
command reads and writes the real file. Paths are absolute and normalized, and the root directory is the empty string.
"""

import contextlib
import errno
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

MAX_SYMLINKS = 40  # the limit of Linux
DISK_RESERVE_BYTES = 2**28  # a copy into the upper layer leaves this much of the disk free
SHARED_MEMORY = "/dev/shm"
_KERNEL_PATH = re.compile(r"/(proc|sys)(/|$)|/dev/(?!shm(/|$))")


class Node(NamedTuple):
    """The result of a path lookup."""

    path: str  # virtual, without symbolic links
    physical_path: str
    mode: int  # 0 if the file does not exist
    is_redirected: bool = False  # whether the kernel, given the original path, would find another file


def make_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def is_below(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or lies inside it."""
    return f"{path}/".startswith(f"{directory}/")


def _get_parent(path: str) -> str:
    return path.rpartition("/")[0]


def _get_mode(physical_path: str) -> int:
    try:
        return os.lstat(physical_path or "/").st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


class Overlay:
    def __init__(
        self,
        upper_root: str,
        probe_directories: Sequence[str],
        shared_pattern: str,
        on_lower_access: Callable[[str], None],
    ) -> None:
        """`probe_directories` are shared and left out of listings. `shared_pattern` matches further shared paths."""
        self._upper_root, self._on_lower_access = upper_root, on_lower_access
        self._probe_prefixes = tuple(f"{directory}/" for directory in probe_directories)
        self._hidden_paths = {upper_root, *probe_directories}
        self._hidden_parents = set(map(_get_parent, self._hidden_paths))
        self._shared_pattern = re.compile(shared_pattern)
        self._initial_shared_memory = set(os.listdir(SHARED_MEMORY)) if os.path.isdir(SHARED_MEMORY) else set()
        # Virtual directory -> entry name -> the lower path of a renamed entry, or None for a deleted one.
        self._overrides: dict[str, dict[str, str | None]] = {}
        self._renamed_directories: dict[str, str] = {}  # lower path -> virtual path
        self.directory_times: dict[str, int] = {}  # virtual directory -> when its entries last changed, in ns
        self._directory_cache: dict[str, Node] = {}  # by unresolved path
        self.unredirected_paths: set[tuple[str, bool]] = set()  # a caller's cache, which each change to a file clears

    def is_probe_path(self, path: str) -> bool:
        return f"{path}/".startswith(self._probe_prefixes) and "/.." not in path

    def is_shared(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        if parent == SHARED_MEMORY:  # a shared memory object must stay in memory; see `prepare_creation`
            return name not in self._initial_shared_memory and not os.path.lexists(self._upper_root + path)
        return self.is_probe_path(path) or bool(_KERNEL_PATH.match(path) or self._shared_pattern.match(path))

    def is_upper_path(self, physical_path: str) -> bool:
        return is_below(physical_path, self._upper_root)

    def is_protected(self, physical_path: str) -> bool:
        """Return whether `physical_path` belongs to the lower layer."""
        return not self.is_upper_path(physical_path) and not self.is_shared(physical_path)

    def get_virtual_path(self, physical_path: str) -> str:
        """Translate the path that the kernel reports for an open file or a working directory."""
        if self.is_upper_path(physical_path):
            return physical_path[len(self._upper_root) :]
        for lower_path in sorted(self._renamed_directories, reverse=True):
            if is_below(physical_path, lower_path):
                return self._renamed_directories[lower_path] + physical_path[len(lower_path) :]
        return physical_path

    def resolve_path(self, path: str, follow_symlink: bool, depth: int = 0) -> Node:
        """Look up the unnormalized absolute `path`. Only its last component may be missing."""
        if depth > MAX_SYMLINKS:
            raise make_error(errno.ELOOP)
        if not path:
            return Node("", "", stat.S_IFDIR)
        if self.is_probe_path(path):  # it stays reachable even if the command deletes a parent directory
            return Node(path, path, _get_mode(path))
        directory_path, _, name = path.rpartition("/")
        directory = self._resolve_directory(directory_path, depth)
        path = f"{directory.path}/{name}"
        if _KERNEL_PATH.match(path) and path not in ("/dev/", "/dev/.", "/dev/.."):
            # Links such as /proc/self depend on the process, so the kernel resolves the rest and reports errors.
            return Node(path, path, stat.S_IFDIR, directory.is_redirected)
        if name in ("", "."):
            return directory
        node = self._find_node(_get_parent(directory.path) if name == ".." else path)
        is_redirected = directory.is_redirected or node.is_redirected
        if follow_symlink and stat.S_ISLNK(node.mode):
            target = os.readlink(node.physical_path)
            node = self.resolve_path(target if target[0] == "/" else f"{directory.path}/{target}", True, depth + 1)
        return node._replace(is_redirected=True) if is_redirected else node

    def _resolve_directory(self, path: str, depth: int) -> Node:
        if (node := self._directory_cache.get(path)) is None:
            node = self.resolve_path(path, True, depth)
            if not stat.S_ISDIR(node.mode):
                raise make_error(errno.ENOTDIR if node.mode else errno.ENOENT)
            self._directory_cache[path] = node
        return node

    def _clear_caches(self) -> None:
        self._directory_cache.clear()
        self.unredirected_paths.clear()

    def _find_node(self, path: str) -> Node:
        """Look up a normalized path. A directory that exists in both layers is represented by the lower one."""
        if self.is_shared(path):
            return Node(path, path, _get_mode(path))
        upper_path = self._upper_root + path
        upper_mode, lower_path = _get_mode(upper_path), self._get_lower_path(path)
        if lower_path is not None and (not upper_mode or stat.S_ISDIR(upper_mode)):
            lower_mode = _get_mode(lower_path)
            if not upper_mode or stat.S_ISDIR(lower_mode):
                self._on_lower_access(lower_path)
                return Node(path, lower_path, lower_mode, lower_path != path)
        return Node(path, upper_path, upper_mode, True)

    def _get_lower_path(self, path: str) -> str | None:
        """Return where the lower layer has `path`, or None if it or a parent was deleted."""
        prefix = path if self._overrides else ""
        while prefix:
            parent, _, name = prefix.rpartition("/")
            if name in (entries := self._overrides.get(parent, {})):
                target = entries[name]
                return None if target is None else target + path[len(prefix) :]
            prefix = parent
        return path

    def _set_override(self, path: str, lower_path: str | None) -> None:
        parent, _, name = path.rpartition("/")
        self._overrides.setdefault(parent, {})[name] = lower_path

    def is_merged_directory(self, path: str) -> bool:
        """Return whether the kernel's listing of the directory `path` may differ from `list_directory`."""
        return path in self._hidden_parents or (os.path.isdir(self._upper_root + path) and not self.is_shared(path))

    def list_directory(self, path: str) -> list[tuple[str, int, int]]:
        """Return the name, inode and file type of each entry."""
        overrides = self._overrides.get(path, {})
        entries = {entry[0]: entry for entry in _scan_directory(self._get_lower_path(path))}
        for name, lower_path in overrides.items():
            entries.pop(name, None)
            if lower_path is not None:
                status = os.lstat(lower_path)
                entries[name] = name, status.st_ino, stat.S_IFMT(status.st_mode)
        entries |= {entry[0]: entry for entry in _scan_directory(self._upper_root + path)}
        return [entry for name, entry in entries.items() if f"{path}/{name}" not in self._hidden_paths]

    def prepare_creation(self, node: Node, may_be_shared_memory: bool = True) -> str:
        """Return the physical path at which the missing file `node` is to be created."""
        if _KERNEL_PATH.match(node.path):
            return node.path
        if node.mode:
            raise make_error(errno.EEXIST)
        if self.is_shared(node.path) and (may_be_shared_memory or _get_parent(node.path) != SHARED_MEMORY):
            os.makedirs(_get_parent(node.path) or "/", exist_ok=True)  # it may exist in the upper layer only
            return node.path
        self._prepare_parent(node.path)
        return self._upper_root + node.path

    def _prepare_parent(self, path: str) -> None:
        """Create the parent directory in the upper layer, if the command has the permission to change its entries."""
        parent = self._find_node(_get_parent(path))
        _require_write_permission(parent.physical_path)
        os.makedirs(self._upper_root + parent.path, exist_ok=True)
        if self.is_protected(parent.physical_path):
            if parent.path not in self.directory_times:
                self.unredirected_paths.clear()
            self.directory_times[parent.path] = time.time_ns()

    def prepare_modification(self, node: Node, keep_content: bool = True) -> str:
        """Return the physical path of a modifiable version of `node`, after copying it to the upper layer."""
        if not node.mode:
            raise make_error(errno.ENOENT)
        is_special_file = stat.S_IFMT(node.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if is_special_file or not self.is_protected(node.physical_path):
            return node.physical_path
        upper_path = self._upper_root + node.path
        self.unredirected_paths.clear()
        os.makedirs(upper_path if stat.S_ISDIR(node.mode) else _get_parent(upper_path), exist_ok=True)
        if stat.S_ISREG(node.mode) and not keep_content:
            os.close(os.open(upper_path, os.O_CREAT | os.O_WRONLY, stat.S_IMODE(node.mode)))
        elif not stat.S_ISDIR(node.mode):
            self._copy_file(node, upper_path)
        return upper_path

    def prepare_write(self, node: Node, keep_content: bool) -> str:
        """Like `prepare_modification`, for a change to the content, which needs the write permission."""
        if stat.S_ISREG(node.mode):
            _require_write_permission(node.physical_path)
        return self.prepare_modification(node, keep_content)

    def _copy_file(self, node: Node, upper_path: str) -> None:
        size = os.lstat(node.physical_path).st_size
        if size > 2**20 and size > shutil.disk_usage(self._upper_root).free - DISK_RESERVE_BYTES:
            print(
                f"probe: the command opens {node.path} ({size:,} bytes) for writing, and {self._upper_root} has no "
                "space for a copy. Open it read-only, or list it under `write_through`.",
                file=sys.stderr,
            )
            raise make_error(errno.ENOSPC)
        try:
            shutil.copy2(node.physical_path, upper_path, follow_symlinks=False)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(upper_path)
            raise

    def remove_node(self, node: Node, is_directory: bool) -> None:
        """Do what `rmdir` or `unlink` does."""
        if not node.mode:
            raise make_error(errno.ENOENT)
        self._clear_caches()
        if self.is_shared(node.path):
            (os.rmdir if is_directory else os.unlink)(node.path)
            return
        self._require_removable(node, is_directory)
        self._prepare_parent(node.path)
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if is_directory else os.unlink)(self._upper_root + node.path)
        self._overrides.pop(node.path, None)
        self._hide_lower_entry(node.path)

    def _require_removable(self, node: Node, is_directory: bool) -> None:
        if is_directory != stat.S_ISDIR(node.mode):
            raise make_error(errno.ENOTDIR if is_directory else errno.EISDIR)
        if is_directory and self.list_directory(node.path):
            raise make_error(errno.ENOTEMPTY)

    def _hide_lower_entry(self, path: str) -> None:
        if (lower_path := self._get_lower_path(path)) is not None and _get_mode(lower_path):
            self._set_override(path, None)

    def rename_node(self, source: Node, destination: Node) -> None:
        """Do what `rename` does. Lower files are not copied: the new name refers to them."""
        if not source.mode:
            raise make_error(errno.ENOENT)
        if destination.mode and os.path.samestat(os.lstat(source.physical_path), os.lstat(destination.physical_path)):
            return
        if is_below(destination.path, source.path):
            raise make_error(errno.EINVAL)
        self._clear_caches()
        is_directory = stat.S_ISDIR(source.mode)
        is_atomic_save = _get_parent(destination.path) == SHARED_MEMORY  # a shared memory object is never renamed
        if self.is_shared(source.path) and self.is_shared(destination.path) and not is_atomic_save:
            os.rename(source.path, destination.path)
            return
        if destination.mode:
            self._require_removable(destination, is_directory)
        if self.is_shared(source.path) or self.is_shared(destination.path):
            self._move_between_layers(source, destination)
            return
        self._prepare_parent(source.path)
        self._prepare_parent(destination.path)
        if destination.mode:
            self.remove_node(destination, is_directory)
        lower_path = self._get_lower_path(source.path)
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._upper_root + source.path, self._upper_root + destination.path)
        if lower_path is not None and _get_mode(lower_path):
            self._set_override(source.path, None)
            self._set_override(destination.path, lower_path)
        if is_directory:
            self._move_overrides(source.path, destination.path)

    def _move_overrides(self, source: str, destination: str) -> None:
        for directory in [directory for directory in self._overrides if is_below(directory, source)]:
            self._overrides[destination + directory[len(source) :]] = self._overrides.pop(directory)
        self._renamed_directories = {
            lower_path: f"{directory}/{name}"
            for directory, entries in self._overrides.items()
            for name, lower_path in entries.items()
            if lower_path and os.path.isdir(lower_path)
        }

    def _move_between_layers(self, source: Node, destination: Node) -> None:
        """Rename into or out of a shared directory, which may be on another file system than the upper layer."""
        physical_source = self._copy_tree(source)
        if destination.mode and (stat.S_ISDIR(destination.mode) or not self.is_shared(destination.path)):
            self.remove_node(destination, stat.S_ISDIR(destination.mode))
        shutil.move(physical_source, self.prepare_creation(destination._replace(mode=0), may_be_shared_memory=False))
        if not self.is_shared(source.path):
            self._hide_lower_entry(source.path)

    def _copy_tree(self, node: Node) -> str:
        if stat.S_ISDIR(node.mode) and not self.is_shared(node.path):
            for name, _, _ in self.list_directory(node.path):
                self._copy_tree(self._find_node(f"{node.path}/{name}"))
        return self.prepare_modification(node)


def _require_write_permission(physical_path: str) -> None:
    if not os.access(physical_path or "/", os.W_OK):
        raise make_error(errno.EACCES)


def _scan_directory(physical_path: str | None) -> Iterator[tuple[str, int, int]]:
    if physical_path is None or not stat.S_ISDIR(_get_mode(physical_path)):
        return
    with os.scandir(physical_path or "/") as entries:
        for entry in entries:
            if entry.is_symlink():
                file_type = stat.S_IFLNK
            else:
                file_type = stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
            yield entry.name, entry.inode(), file_type
