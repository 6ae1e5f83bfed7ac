"""Apply seeded random file operations below the working directory, and print each result and the final tree.

Usage: `python file_operations.py SEED COUNT`. The output is the same with and without file protection.
"""

import errno
import os
import random
import shutil
import stat
import sys

NAMES = ["output", "checkpoint-8", "shards", "0.bin", "state.json", "train.log", "latest", "new", "other"]
ROOT = os.getcwd()


def list_tree(directory="."):
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        yield entry.path
        if entry.is_dir(follow_symlinks=False):
            yield from list_tree(entry.path)


def write_text(path, mode):
    with open(path, mode) as file:
        return file.write(f"{mode} text")


def read_text(path):
    with open(path) as file:
        return file.read()


def describe_file(path):
    mode = os.lstat(path).st_mode
    return oct(mode), read_text(path) if stat.S_ISREG(mode) else stat.S_ISLNK(mode) and os.readlink(path)


def write_from_directory(path, name):
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), ROOT), write_text(name, "a"), sorted(os.listdir())
    finally:
        os.chdir(ROOT)


def create_through_descriptor(path, name):
    descriptor = os.open(path, os.O_DIRECTORY)
    try:
        os.mkdir(name, dir_fd=descriptor)
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


OPERATIONS = {
    "overwrite": lambda path, other: write_text(path, "w"),
    "append": lambda path, other: write_text(path, "a"),
    "update": lambda path, other: write_text(path, "r+"),
    "create": lambda path, other: write_text(path, "x"),
    "read": lambda path, other: read_text(path),
    "list": lambda path, other: sorted(os.listdir(path)),
    "mkdir": lambda path, other: os.mkdir(path),
    "makedirs": lambda path, other: os.makedirs(f"{path}/new", exist_ok=True),
    "rmdir": lambda path, other: os.rmdir(path),
    "unlink": lambda path, other: os.unlink(path),
    "rmtree": lambda path, other: shutil.rmtree(path) if random.random() < 0.3 else None,
    "rename": os.rename,
    "replace": lambda path, other: os.replace(other, path),
    "link": lambda path, other: os.link(path, other, follow_symlinks=False),
    "symlink": lambda path, other: os.symlink(os.path.basename(path), other),
    "truncate": lambda path, other: os.truncate(path, 2),
    "chmod": lambda path, other: os.chmod(path, 0o750) if os.path.isfile(path) else None,
    "chdir": lambda path, other: write_from_directory(path, os.path.basename(other)),
    "descriptor": lambda path, other: create_through_descriptor(path, os.path.basename(other)),
}


def choose_path():
    path = random.choice([".", *list_tree()])
    path = f"{path}/{random.choice(NAMES)}" if path == "." or random.random() < 0.4 else path
    path = os.path.join(ROOT, path) if random.random() < 0.3 else path
    return os.path.normpath(path) if random.random() < 0.8 else path


if __name__ == "__main__":
    random.seed(int(sys.argv[1]))
    for _ in range(int(sys.argv[2])):
        name, paths = random.choice(sorted(OPERATIONS)), (choose_path(), choose_path())
        try:
            result = OPERATIONS[name](*paths)
        except OSError as error:  # where several errors apply to a rename, any of them is correct
            result = "error" if name in ("rename", "replace", "link") else errno.errorcode.get(error.errno)
        print(name, [path.removeprefix(ROOT) for path in paths], result)
    print({path: describe_file(path) for path in list_tree()})
