"""The history: a folder with one Parquet file for each run. No file is ever rewritten, so a kill harms none."""

from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from probe_core import folders
from probe_core.findings import Verdict
from probe_core.history.relocation import Project, locate_run, rebase_path
from probe_core.job import Job
from probe_core.progress import say
from probe_core.report.result import Culprit
from probe_core.rows import FLAG, TEXT, WHOLE

SUFFIX = ".run.parquet"
TIME = pa.timestamp("us", "UTC")
CULPRITS = pa.list_(
    pa.struct(
        dict.fromkeys(["op", "module", "phase", "source", "cause", "why", "status"], TEXT)
        | dict.fromkeys(["step", "rank", "calls"], WHOLE)
        | {"checks": pa.list_(TEXT), "since": TIME}
    )
)
SCHEMA = pa.schema(
    {"name": TEXT, "time": TIME, "verdict": TEXT, "checked": WHOLE, "failed": WHOLE}
    | dict.fromkeys(["culprits", "fixed", "unresolved"], CULPRITS)
    | {"environment": pa.map_(TEXT, TEXT), "same_draws": FLAG}
    | dict.fromkeys(["command_hash", "out", "dump", "id", "job_directory", "history_directory"], TEXT)
)


class Record(BaseModel, frozen=True):
    """One finished run."""

    name: str
    time: datetime
    verdict: Verdict
    checked: int
    failed: int
    culprits: list[Culprit]
    fixed: list[Culprit]
    unresolved: list[Culprit]  # the culprits, those that are waived, and earlier ones that this run could not clear
    environment: dict[str, str]
    same_draws: bool
    command_hash: str  # tells that the command or its env changed, without keeping what may be secret
    out: Path
    dump: Path | None  # the target's
    id: str
    job_directory: Path | None = None  # these two are as they were when the run was recorded
    history_directory: Path | None = None
    is_owned: bool = True  # set on reading; False if `out` may belong to another copy of the project


def append(folder: Path, record: Record) -> None:
    paths = record.model_dump(mode="json", include={"out", "dump", "job_directory", "history_directory"})
    row = record.model_dump() | paths
    content = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([row], SCHEMA), content)
    folder.mkdir(parents=True, exist_ok=True)
    folders.write_whole(folder / f"{record.time:%Y%m%d-%H%M%S}-{record.id}{SUFFIX}", content.getvalue().to_pybytes())


def read_folder(history_directory: Path, job_directory: Path | None = None) -> list[Record]:
    """Return the runs in `history_directory`, oldest first, with the paths that their files have now."""
    found = []
    for file in history_directory.glob(f"[!.]*{SUFFIX}"):
        try:
            rows: list[dict[str, Any]] = pq.ParquetFile(file).read(use_threads=False).to_pylist()
            found += [Record.model_validate(row | {"environment": dict(row["environment"])}) for row in rows]
        except (OSError, ValueError, KeyError, pa.ArrowException):
            say(f"{file} is damaged; the history goes on without that run")
    relocated = (_relocate_record(record, history_directory, job_directory) for record in found)
    return sorted(relocated, key=lambda record: record.time)


def _relocate_record(record: Record, history_directory: Path, job_directory: Path | None) -> Record:
    recorded = None
    if record.job_directory and record.history_directory:
        recorded = Project(record.job_directory, record.history_directory)
        job_directory = job_directory or rebase_path(record.job_directory, record.history_directory, history_directory)
    current = Project(job_directory or history_directory.parent, history_directory)
    out, is_owned = locate_run(record.id, record.out, recorded, current)
    dump = record.dump and rebase_path(record.dump, record.out, out)
    return record.model_copy(update={"out": out, "dump": dump, "is_owned": is_owned})


def records(job: Job) -> list[Record]:
    """The job's runs, oldest first."""
    found = read_folder(job.path(job.history), job.path(Path())) if job.history else []
    return [record for record in found if record.name == job.name]
