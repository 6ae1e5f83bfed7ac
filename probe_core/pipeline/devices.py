"""One command at a time for each accelerator, across all runs and users of a machine."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from probe_core.job.model import Job, SideName
from probe_core.progress import say

VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "gpu": "CUDA_VISIBLE_DEVICES"}
NODES = {"npu": "davinci", "gpu": "nvidia"}
LAUNCHERS = re.compile(r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed|msrun)\b")


def _visible(kind: str, env: Mapping[str, str]) -> list[str]:
    """The cards that a command sees, in the order in which it numbers them."""
    if VISIBLE[kind] in env:
        return [card for card in re.findall(r"[\w-]+", env[VISIBLE[kind]]) if card != "-1"]
    nodes = (node.name.removeprefix(NODES[kind]) for node in Path("/dev").glob(f"{NODES[kind]}*"))
    return sorted(filter(str.isdigit, nodes), key=int)


def cards(job: Job, side: SideName) -> list[str]:
    """The machine's own names for the cards that a side needs. A job that does not say may use any that it sees."""
    devices, env = job.side(side).devices, {**os.environ, **job.command(side).env}
    if devices is None:
        return [f"{kind}-{card}" for kind in VISIBLE for card in _visible(kind, env)]
    found = []
    for kind, _, number in (device.partition(":") for device in devices if device != "cpu"):
        seen = _visible(kind, env)
        chosen = seen[int(number) :][:1] if number else seen
        found += [f"{kind}-{card}" for card in chosen or [number or "0"]]
    return found


def _listens(job: Job, side: SideName) -> bool:
    """Two runs of a distributed launcher would meet at its one port."""
    words = job.command(side).argv
    scripts = [job.path(Path(word)) for word in words if re.fullmatch(r".{1,200}\.(ba)?sh", word)]
    return any(map(LAUNCHERS.search, [*words, *(s.read_text(errors="replace") for s in scripts if s.is_file())]))


@contextlib.contextmanager
def turn(job: Job, side: SideName) -> Iterator[None]:
    """Wait for what a side's command needs, and hold it. The system frees it when this process dies."""
    names = {*cards(job, side)}
    names |= {"launcher-port"} if _listens(job, side) else set()
    names |= set() if job.parallel else {f"job-{job.slug}"}
    folder = Path(os.environ.get("PROBE_LOCKS", "/tmp/precision-probe-locks"))  # not TMPDIR: that is one user's
    with contextlib.ExitStack() as held:
        for name in sorted(names):  # one order for all, so that no two wait for each other
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)
            lock = FileLock(folder / name, mode=0o666)
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                say(f"{job.name}: waiting for {name}")
                held.enter_context(lock.acquire())
        yield
