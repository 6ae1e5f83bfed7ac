"""Snapshots of a directory tree, to assert that nothing in it has changed."""

import os


def snapshot_tree(root, excluded_names=()):
    """Map each path below `root` to its mode and content, and for a file also to its modification time."""
    snapshot = {}
    for path in root.rglob("*"):
        if not set(excluded_names) & set(path.relative_to(root).parts):
            status = path.lstat()
            is_regular = path.is_file() and not path.is_symlink()
            content = (path.read_bytes(), status.st_mtime_ns) if is_regular else path.is_symlink() and os.readlink(path)
            snapshot[str(path.relative_to(root))] = status.st_mode, content
    return snapshot
