"""The system call numbers and register layouts of Linux on x86-64 and AArch64."""

import platform
from typing import NamedTuple

from probe_core.errors import UsageError

# Name -> number on x86-64, number on AArch64. AArch64 has only the variants that take a directory descriptor.
SYSCALL_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "bind": (49, 200),
    "chdir": (80, 49),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "getxattr": (191, 8),
    "inotify_add_watch": (254, 27),
    "lchown": (94, None),
    "lgetxattr": (192, 9),
    "link": (86, None),
    "linkat": (265, 37),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "setxattr": (188, 5),
    "stat": (4, None),
    "statfs": (137, 43),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
# These fail with ENOSYS, as on an older kernel, so libraries use the calls above. The numbers are the same on both
# architectures: io_uring_setup, openat2, fchmodat2, setxattrat, removexattrat and file_setattr.
UNSUPPORTED_SYSCALL_NUMBERS = (425, 437, 452, 463, 466, 469)


class Architecture(NamedTuple):
    """Registers are indices into the kernel's `user_regs_struct`."""

    audit_code: int
    table_column: int  # in SYSCALL_NUMBERS
    register_count: int
    argument_registers: tuple[int, ...]
    number_register: int
    result_register: int
    stack_register: int

    def get_syscall_number(self, name: str) -> int | None:
        return SYSCALL_NUMBERS[name][self.table_column]


X86_64 = Architecture(0xC000003E, 0, 27, (14, 13, 12, 7, 9, 8), 15, 10, 19)
AARCH64 = Architecture(0xC00000B7, 1, 34, (0, 1, 2, 3, 4, 5), 8, 0, 31)


def get_architecture() -> Architecture:
    system = platform.system(), platform.machine()
    if architecture := {("Linux", "x86_64"): X86_64, ("Linux", "aarch64"): AARCH64}.get(system):
        return architecture
    raise UsageError(f"file protection needs Linux on x86_64 or aarch64, and this machine is {' '.join(system)}")
