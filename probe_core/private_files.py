"""Files that other local users must not read: raw logs, passwords and Prefect's database."""

import os
from pathlib import Path

PRIVATE_FILE_MODE = 0o600


def create_private_file(path: Path) -> Path:
    """Create `path` with mode 0600, or restrict the existing file to it without changing its content."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, PRIVATE_FILE_MODE))
    restrict_to_owner(path)
    return path


def restrict_to_owner(path: Path) -> None:
    """Set mode 0600 on `path` if it is a regular file of this user."""
    if path.is_file() and path.stat().st_uid == os.geteuid():
        path.chmod(PRIVATE_FILE_MODE)
