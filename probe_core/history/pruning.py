"""Deletes the dumps of a job's older runs: only files that such a run wrote and that are unchanged."""

from collections.abc import Sequence
from pathlib import Path

from probe_core import folders
from probe_core.history.baselines import is_reserved, select_baseline
from probe_core.history.inventory import Inventory, read_inventory
from probe_core.history.nights import last_pass
from probe_core.history.records import Record
from probe_core.job import Job
from probe_core.output_files import JOB_DUMP_FILES


def prune(job: Job, past: Sequence[Record], run_id: str | None = None) -> list[Path]:
    """Delete the dumps beyond `job.keep`, and return the output directories that lost one.

    Only runs older than the current run `run_id` lose their dumps. The default is the last run of `past`.
    """
    max_runs, max_size = job.keep.runs, job.keep.size
    current = next((record for record in reversed(past) if run_id in (None, record.id)), None)
    if current is None or (max_runs is None and max_size is None):
        return []
    baselines = [select_baseline(job, past), last_pass(past)]
    named_dumps = [job.path(side.dump) for side in (job.target, job.bench) if side and side.dump]
    pruned, run_count, total_size = [], 0, 0
    for record in reversed(past):
        if not (record.is_owned and (inventory := read_inventory(record.out, record.id)) and inventory.files):
            continue
        run_count, total_size = run_count + 1, total_size + inventory.size
        if (
            ((max_runs is not None and run_count > max_runs) or (max_size is not None and total_size > max_size))
            and record.time < current.time
            and record not in baselines
            and not any(dump.is_relative_to(record.out) for dump in named_dumps)
            and not is_reserved(job, record, current.id)
            and _delete_dumps(record.out, inventory)
        ):
            pruned.append(record.out)
    return pruned


def _delete_dumps(output_directory: Path, inventory: Inventory) -> bool:
    """Return whether any file of `inventory` was unchanged, and therefore deleted."""
    present = folders.contents(output_directory)
    names = [n for n, mtime in inventory.files.items() if JOB_DUMP_FILES.fullmatch(n) and present.get(n) == mtime]
    if not names:
        return False
    for side in {Path(name).parts[0] for name in names}:
        for lock in (output_directory / side).rglob(folders.LOCK):
            lock.unlink(missing_ok=True)
    folders.delete_files(output_directory, names)
    folders.remove_empty_directories(output_directory, {Path(name).parent / "tensors" for name in names})
    Inventory(run=inventory.run).write(output_directory)
    return True
