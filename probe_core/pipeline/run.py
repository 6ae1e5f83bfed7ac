"""One run of a job: its folder, its checks and its deadline."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import get_args

from probe_core import folders
from probe_core.compare.mapping_files import read_mappings
from probe_core.history.baselines import reserve_baseline
from probe_core.history.records import Record
from probe_core.job.model import CheckName, Job, SideName
from probe_core.output_files import JOB_FILES
from probe_core.pipeline.programs import require_watchable

RUNS = Path("probe-runs")
GRAPHS = "graph"  # inside a dump: what MindSpore itself dumped
BEGUN = ".probe-job"  # holds the job's name; with no result.json beside it, the run was interrupted
READS: dict[CheckName, tuple[SideName, ...]] = {  # the dumps that each check reads
    "compare": ("target", "bench"),
    "replay": ("target",),
    "nonfinite": ("target",),
    "free_benchmark": (),
    "shapes": (),
}
USUAL: list[CheckName] = ["compare", "replay", "free_benchmark", "shapes"]


@dataclass(frozen=True)
class Run:
    job: Job
    out: Path
    began: datetime
    baseline: Record | None
    id: str

    @property
    def seconds_left(self) -> float:
        return self.began.timestamp() + self.job.time_limit - time.time()

    @property
    def pulse(self) -> Path:
        """A file that exists while the run goes on. Its stages end when it goes, on whatever machine they are."""
        return self.out / f".probe-running-{self.id}"

    @property
    def checks(self) -> list[CheckName]:
        job = self.job
        asked = list(dict.fromkeys(job.checks or [check for check in USUAL if not job.lacks(check)]))
        checks = [check for check in asked if check != "compare" or self.dump("bench")]
        dump_must_be_judged = not job.checks or (job.bench and job.bench.baseline)
        judged = {"compare", "replay", "nonfinite"} & {*checks}
        return [*checks, "nonfinite"] if dump_must_be_judged and not judged else checks

    @property
    def not_run(self) -> dict[str, str]:
        """Each of the usual checks that this run leaves out, with the reason."""

        def why(check: CheckName) -> str:
            if lack := self.job.lacks(check):
                return f"it needs {lack}"
            if self.job.checks and check not in self.job.checks:
                return "the job does not ask for it"
            return "there is no baseline yet; the first run that passes becomes it"

        return {check: why(check) for check in USUAL if check not in self.checks}

    @property
    def sides(self) -> list[SideName]:
        """Those that this run dumps."""
        read = {side for check in self.checks for side in READS[check]} | ({"target"} if self.job.cases else set())
        return [side for side in get_args(SideName) if side in read and self.job.side(side).command]

    def dump(self, side: SideName) -> Path | None:
        given = self.job.side(side)
        if given.command:
            return self.out / side / GRAPHS if self.job.graph_dump else self.out / side
        return self.job.path(given.dump) if given.dump else self.baseline.dump if self.baseline else None

    def log(self, name: str) -> Path:
        return self.out / "logs" / f"{name}.log"


def new_folder(job: Job, runs: Path = RUNS, tag: str | None = None) -> Path:
    return runs.resolve() / f"{job.slug}-{datetime.now():%Y%m%d-%H%M%S}-{tag or uuid.uuid4().hex[:4]}"


def admit(job: Job, out: Path) -> None:
    """Refuse what is bound to fail, before any work."""
    stored = [side.dump for side in (job.target, job.bench) if side]
    for path in filter(None, [Path(), job.target.setup, *job.references, *job.mappings, *stored]):
        folders.existing(job.path(path))
    read_mappings(map(job.path, job.mappings))
    for side in get_args(SideName):
        require_watchable(job, side)
    _require_free(job, out)


def _require_free(job: Job, out: Path) -> None:
    """A folder may hold an interrupted run of this job, and no more."""
    begun = folders.create(out) / BEGUN
    resumed = begun.is_file() and begun.read_bytes() == job.name.encode() and not (out / "result.json").exists()
    if begun.is_file() and (out / "result.json").exists():
        raise folders.refuse(out, "a finished run")
    for name in folders.contents(out):
        if not (resumed and JOB_FILES.fullmatch(name)):
            raise folders.refuse(out, name)


@contextlib.contextmanager
def open_run(job: Job, out: folders.StrPath | None = None) -> Iterator[Run]:
    """Holds the folder. However the block ends, the run's stages end with it."""
    folder = Path(out).expanduser().resolve() if out else new_folder(job)
    admit(job, folder)
    run_id = uuid.uuid4().hex
    with folders.locked(folder), reserve_baseline(job, run_id) as baseline:
        _require_free(job, folder)  # again, now that no other run can write
        run = Run(job, folder, datetime.now(timezone.utc), baseline, run_id)
        (folder / BEGUN).write_bytes(job.name.encode())
        (folder / "logs").mkdir(mode=0o700, exist_ok=True)
        run.pulse.touch()
        try:
            yield run
        finally:
            run.pulse.unlink(missing_ok=True)
