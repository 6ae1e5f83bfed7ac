"""Apply an `Overlay` to each system call that names a file."""

import errno
import os
import re
import socket
import stat
import struct
from collections import deque
from functools import partial
from typing import NamedTuple

from probe_core.isolation.input_log import InputLog
from probe_core.isolation.overlay import SHARED_MEMORY, Node, Overlay, make_error
from probe_core.isolation.tracing import AT_EMPTY_PATH, Handler, Syscall

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x200, 0x400
_RENAME_NOREPLACE = 1
_MAX_SOCKET_PATH = 107
_UNIX_FAMILY = struct.pack("H", socket.AF_UNIX)
_DIRECTORY_ENTRY = struct.Struct("=QqHB")  # linux_dirent64: inode, offset, record length and type; the name follows
# A link to a file that the process holds open. Descriptors 0 to 2 are the streams that the launcher chose.
_PROCESS_LINK = re.compile(r"/(?:dev|proc/(?:self|thread-self|(\d+)))/(cwd|root|fd/(?![012]$)\d+)(/.*)?$", re.DOTALL)


class PathArgument(NamedTuple):
    """The argument indices of a path, of the directory descriptor that it is relative to, and of its AT_ flags."""

    path_index: int
    directory_index: int | None = None
    flags_index: int | None = None
    follow_symlink: bool = True  # unless the flags reverse it


_PATH, _LINK = PathArgument(0), PathArgument(0, follow_symlink=False)
_PATH_AT, _LINK_AT = PathArgument(1, 0), PathArgument(1, 0, follow_symlink=False)
_SECOND_LINK, _SECOND_LINK_AT = PathArgument(1, follow_symlink=False), PathArgument(3, 2, follow_symlink=False)
_READS = {
    **dict.fromkeys(["stat", "access", "statfs", "getxattr", "listxattr", "chdir", "execve"], _PATH),
    **dict.fromkeys(["lstat", "readlink", "lgetxattr", "llistxattr"], _LINK),
    **dict.fromkeys(["newfstatat", "faccessat2"], PathArgument(1, 0, 3)),
    "statx": PathArgument(1, 0, 2),
    "execveat": PathArgument(1, 0, 4),
    "faccessat": _PATH_AT,
    "readlinkat": _LINK_AT,
    "inotify_add_watch": PathArgument(1),
}
# For each call that reads a file's status: the index of its buffer, and the offset of the modification time there.
_STATUS_BUFFERS = {"stat": (1, 88), "lstat": (1, 88), "newfstatat": (2, 88), "statx": (4, 112)}
_MODIFICATIONS = {
    **dict.fromkeys(["truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr"], _PATH),
    **dict.fromkeys(["lchown", "lsetxattr", "lremovexattr"], _LINK),
    **dict.fromkeys(["fchmodat", "futimesat"], _PATH_AT),
    "fchownat": PathArgument(1, 0, 4),
    "utimensat": PathArgument(1, 0, 3),
}
_CREATIONS = {
    "mknod": _LINK,
    "mknodat": _LINK_AT,
    "symlink": _SECOND_LINK,
    "symlinkat": PathArgument(2, 1, follow_symlink=False),
}


def _read_process_link(call: Syscall, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{call.thread_id}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"))
    except FileNotFoundError:
        raise make_error(errno.EBADF) from None


class SyscallRedirector:
    def __init__(self, overlay: Overlay, input_log: InputLog) -> None:
        self._overlay, self._input_log = overlay, input_log
        self._listings: dict[tuple[str, int, str], deque[bytes]] = {}  # by process, descriptor and directory
        self._socket_directories: dict[tuple[int, int], int] = {}  # device and inode -> descriptor

    def get_handlers(self) -> dict[str, Handler]:
        """Return the handler of each traced system call, by name."""
        return {
            **{name: partial(self._read_file, argument) for name, argument in _READS.items()},
            **{name: partial(self._read_status, _READS[name], *buffer) for name, buffer in _STATUS_BUFFERS.items()},
            **{name: partial(self._modify_file, argument) for name, argument in _MODIFICATIONS.items()},
            **{name: partial(self._create_file, argument, False) for name, argument in _CREATIONS.items()},
            **dict.fromkeys(["fchmod", "fchown", "fsetxattr", "fremovexattr"], self._modify_open_file),
            "mkdir": partial(self._create_file, _LINK, True),
            "mkdirat": partial(self._create_file, _LINK_AT, True),
            "open": lambda call: self._open_file(_PATH, call.arguments[1], call),
            "openat": lambda call: self._open_file(_PATH_AT, call.arguments[2], call),
            "creat": partial(self._open_file, _PATH, os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
            "link": partial(self._link_file, _LINK, _SECOND_LINK),
            "linkat": partial(self._link_file, PathArgument(1, 0, 4, follow_symlink=False), _SECOND_LINK_AT),
            "unlink": partial(self._remove_file, _LINK, False),
            "rmdir": partial(self._remove_file, _LINK, True),
            "unlinkat": lambda call: self._remove_file(_LINK_AT, bool(call.arguments[2] & _AT_REMOVEDIR), call),
            "rename": partial(self._rename_file, _LINK, _SECOND_LINK, 0),
            "renameat": partial(self._rename_file, _LINK_AT, _SECOND_LINK_AT, 0),
            "renameat2": lambda call: self._rename_file(_LINK_AT, _SECOND_LINK_AT, call.get_integer(4), call),
            "getcwd": self._get_working_directory,
            "getdents64": self._list_directory,
            "bind": partial(self._address_socket, True),
            "connect": partial(self._address_socket, False),
        }

    def _resolve_argument(self, argument: PathArgument, call: Syscall, is_lookup: bool = False) -> Node | None:
        """Return None if the path is empty, so that the call applies to its descriptor.

        If the call only `is_lookup`, also return None for a path that is known to need no redirection. Most lookups
        repeat an earlier one, since `realpath` examines each parent directory.
        """
        if not call.arguments[argument.path_index] or not (path := call.read_path(argument.path_index)):
            return None
        flags = 0 if argument.flags_index is None else call.arguments[argument.flags_index]
        follow_symlink = argument.follow_symlink != bool(flags & (_AT_SYMLINK_NOFOLLOW | _AT_SYMLINK_FOLLOW))
        if is_lookup and (path, follow_symlink) in self._overlay.unredirected_paths:
            return None
        descriptor = _AT_FDCWD if argument.directory_index is None else call.get_integer(argument.directory_index)
        node = self._resolve_path(call, path, descriptor, follow_symlink)
        # A missing file is left out: another thread may be about to create it in the upper layer.
        is_unchanged = node.mode and not node.is_redirected and node.path not in self._overlay.directory_times
        if is_unchanged and path.startswith("/") and not path.startswith(("/proc", "/dev")):
            self._overlay.unredirected_paths.add((path, follow_symlink))
        return node

    def _resolve_path(self, call: Syscall, path: str, descriptor: int, follow_symlink: bool) -> Node:
        has_trailing_slash, base, suffix = path.endswith("/"), "", path.rstrip("/")
        if not path.startswith("/"):
            base, suffix = _read_process_link(call, descriptor), f"/{suffix}"
            if not base.startswith("/"):
                raise make_error(errno.ENOTDIR)
        elif (link := _PROCESS_LINK.match(suffix)) and (follow_symlink or link[3]):
            target = os.readlink(f"/proc/{link[1] or call.thread_id}/{link[2]}")
            if target.startswith("/") and not target.endswith(" (deleted)"):
                base, suffix = target, link[3] or ""
        elif self._overlay.is_upper_path(suffix):  # the kernel tells a new script its physical path
            base, suffix = suffix, ""
        virtual_base = self._overlay.get_virtual_path(base := base.rstrip("/"))
        node = self._overlay.resolve_path(virtual_base + suffix, follow_symlink or has_trailing_slash)
        if has_trailing_slash and node.mode and not stat.S_ISDIR(node.mode):
            raise make_error(errno.ENOTDIR)
        return node if virtual_base == base else node._replace(is_redirected=True)

    def _redirect_argument(self, argument: PathArgument, call: Syscall, node: Node, physical_path: str) -> None:
        if node.is_redirected or physical_path != node.physical_path:
            call.replace_buffer(argument.path_index, os.fsencode(physical_path or "/") + b"\0")

    def _read_file(self, argument: PathArgument, call: Syscall) -> None:
        if node := self._resolve_argument(argument, call, is_lookup=True):
            self._redirect_argument(argument, call, node, node.physical_path)

    def _read_status(self, argument: PathArgument, buffer_index: int, time_offset: int, call: Syscall) -> None:
        """Report a new modification time for a changed lower directory. Python's importer caches listings by it."""
        if not (node := self._resolve_argument(argument, call, is_lookup=True)):
            return
        self._redirect_argument(argument, call, node, node.physical_path)
        if stat.S_ISDIR(node.mode) and (nanoseconds := self._overlay.directory_times.get(node.path)):

            def write_time(result: int) -> int:
                if result == 0:
                    timestamp = struct.pack("qq", *divmod(nanoseconds, 10**9))
                    call.write_bytes(call.arguments[buffer_index] + time_offset, timestamp)
                return result

            call.replace_result = write_time

    def _modify_file(self, argument: PathArgument, call: Syscall) -> int | None:
        if node := self._resolve_argument(argument, call):
            self._redirect_argument(argument, call, node, self._overlay.prepare_modification(node))
            return None
        return None if argument.directory_index is None else self._modify_open_file(call)

    def _modify_open_file(self, call: Syscall) -> int | None:
        """Ignore a change to the metadata of a lower file, which the command has opened for reading."""
        path = _read_process_link(call, call.get_integer(0))
        return 0 if os.path.isabs(path) and os.path.exists(path) and self._overlay.is_protected(path) else None

    def _create_file(self, argument: PathArgument, is_directory: bool, call: Syscall) -> None:
        if node := self._resolve_argument(argument, call):
            self._redirect_argument(argument, call, node, self._overlay.prepare_creation(node, not is_directory))

    def _open_file(self, argument: PathArgument, flags: int, call: Syscall) -> None:
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        argument = argument._replace(follow_symlink=False) if is_exclusive or flags & os.O_NOFOLLOW else argument
        if not (node := self._resolve_argument(argument, call)):
            return
        if flags & os.O_CREAT and not node.mode:
            is_plain_save = flags & os.O_TRUNC and not flags & os.O_NOFOLLOW
            physical_path = self._overlay.prepare_creation(node, may_be_shared_memory=not is_plain_save)
        elif flags & os.O_NOFOLLOW and os.path.dirname(node.path) == SHARED_MEMORY:  # shm_open, as drivers use it
            physical_path = node.physical_path
        elif flags & (os.O_ACCMODE | os.O_TRUNC) and not is_exclusive:
            physical_path = self._overlay.prepare_write(node, keep_content=not flags & os.O_TRUNC)
        else:
            physical_path = node.physical_path
            if stat.S_ISREG(node.mode) and not node.is_redirected and not self._overlay.is_probe_path(node.path):
                self._input_log.record_file(node.path)  # also a shared file, such as a downloaded model
        self._redirect_argument(argument, call, node, physical_path)

    def _link_file(self, source_argument: PathArgument, link_argument: PathArgument, call: Syscall) -> int | None:
        if source := self._resolve_argument(source_argument, call):
            self._redirect_argument(source_argument, call, source, self._overlay.prepare_modification(source))
        elif call.arguments[4] & AT_EMPTY_PATH and self._modify_open_file(call) == 0:
            return -errno.EXDEV  # a write through the link would change the lower file
        self._create_file(link_argument, False, call)
        return None

    def _remove_file(self, argument: PathArgument, is_directory: bool, call: Syscall) -> int:
        if not (node := self._resolve_argument(argument, call)):
            return -errno.ENOENT
        self._overlay.remove_node(node, is_directory)
        return 0

    def _rename_file(self, first: PathArgument, second: PathArgument, flags: int, call: Syscall) -> int:
        source, destination = self._resolve_argument(first, call), self._resolve_argument(second, call)
        if not source or not destination:
            return -errno.ENOENT
        if flags & ~_RENAME_NOREPLACE:
            return -errno.EINVAL  # as on a file system that cannot exchange two files
        if flags and source.mode and destination.mode:
            return -errno.EEXIST
        self._overlay.rename_node(source, destination)
        return 0

    def _get_working_directory(self, call: Syscall) -> int | None:
        physical_path = _read_process_link(call, _AT_FDCWD)
        if (path := self._overlay.get_virtual_path(physical_path)) == physical_path:
            return None
        if len(content := os.fsencode(path) + b"\0") > call.arguments[1]:
            return -errno.ERANGE
        call.write_bytes(call.arguments[0], content)
        return len(content)

    def _list_directory(self, call: Syscall) -> None:
        """The kernel runs the call too, so the descriptor's position is 0 only at the start of a listing."""
        descriptor = call.get_integer(0)
        physical_path = _read_process_link(call, descriptor).rstrip("/")
        if self._overlay.is_protected(physical_path):
            self._input_log.record_listing(physical_path)
        if not self._overlay.is_merged_directory(path := self._overlay.get_virtual_path(physical_path)):
            return
        key = _read_process_field(call, "status", "Tgid"), descriptor, path
        position = _read_process_field(call, f"fdinfo/{descriptor}", "pos")  # gVisor does not report it
        if position == "0" or (not position and key not in self._listings):
            entries = [(".", 1, stat.S_IFDIR), ("..", 1, stat.S_IFDIR), *self._overlay.list_directory(path)]
            self._listings[key] = deque(_encode_entry(index, *entry) for index, entry in enumerate(entries, 1))
        if key in self._listings:
            call.replace_result = partial(self._write_entries, key, call)

    def _write_entries(self, key: tuple[str, int, str], call: Syscall, _kernel_result: int) -> int:
        entries, content = self._listings.get(key, deque()), bytearray()
        while entries and len(content) + len(entries[0]) <= call.get_integer(2):
            content += entries.popleft()
        if entries and not content:
            return -errno.EINVAL
        if not content:
            self._listings.pop(key, None)
        call.write_bytes(call.arguments[1], bytes(content))
        return len(content)

    def _address_socket(self, is_new: bool, call: Syscall) -> int | None:
        """A socket's path has at most 107 bytes, so the upper layer is reached through a descriptor of this process."""
        address = call.read_bytes(1, min(call.get_integer(2), 128)) if call.get_integer(2) > 2 else b""
        if not address.startswith(_UNIX_FAMILY) or not (path := address[2:].partition(b"\0")[0]):
            return None
        node = self._resolve_path(call, os.fsdecode(path), _AT_FDCWD, follow_symlink=not is_new)
        if is_new and node.mode:
            return -errno.EADDRINUSE
        physical_path = self._overlay.prepare_creation(node) if is_new else node.physical_path
        if node.is_redirected or physical_path != node.physical_path:
            directory, name = os.path.split(physical_path)
            status = os.stat(directory)
            if (key := (status.st_dev, status.st_ino)) not in self._socket_directories:
                self._socket_directories[key] = os.open(directory, os.O_PATH)
            short_path = os.fsencode(f"/proc/{os.getpid()}/fd/{self._socket_directories[key]}/{name}")
            if len(short_path) > _MAX_SOCKET_PATH:
                return -errno.ENAMETOOLONG
            call.replace_buffer(1, _UNIX_FAMILY + short_path + b"\0")
            call.replaced_arguments[2] = len(short_path) + 3
        return None


def _read_process_field(call: Syscall, file_name: str, field_name: str) -> str:
    with open(f"/proc/{call.thread_id}/{file_name}", errors="replace") as file:
        match = re.search(rf"^{field_name}:\s*(\d+)", file.read(), re.MULTILINE)
    return match[1] if match else ""


def _encode_entry(offset: int, name: str, inode: int, file_type: int) -> bytes:
    encoded_name = os.fsencode(name)
    length = (_DIRECTORY_ENTRY.size + len(encoded_name) + 8) & ~7  # with a terminator, aligned to 8 bytes
    return (_DIRECTORY_ENTRY.pack(inode, offset, length, file_type >> 12) + encoded_name).ljust(length, b"\0")
