"""Selects the run that `baseline: last-pass` compares with, and protects its dump while it is in use."""

import contextlib
from collections.abc import Iterator, Sequence

from filelock import FileLock, Timeout

from probe_core.history.inventory import read_inventory
from probe_core.history.records import Record, records
from probe_core.job import Job
from probe_core.report.aggregate import fault

_RESERVATION = ".probe-baseline"  # prefix of a lock file in the history; the baseline's id and the reader's follow


def select_baseline(job: Job, past: Sequence[Record]) -> Record | None:
    """Return the last passing run that has no unresolved difference from its own bench.

    A waived difference, or one that the run did not check again, would vanish from every later comparison. The
    exception is a kernel fault that the baseline before it already had, which another check had found there.
    """
    if not job.bench or not job.bench.baseline:
        return None
    since = job.bench.since.timestamp() if job.bench.since else 0
    baseline, baseline_faults = None, set[object]()
    for record in past:
        differences = {fault(culprit) for culprit in record.unresolved if "compare" in culprit.checks}
        is_comparable = record.dump and record.same_draws == job.draws_alike and record.time.timestamp() >= since
        if record.verdict == "pass" and is_comparable and differences <= baseline_faults:
            baseline, baseline_faults = record, {fault(c) for c in record.unresolved if c.cause == "kernel"}
    return baseline


def has_dump(record: Record) -> bool:
    inventory = read_inventory(record.out, record.id)
    return bool(inventory and inventory.files)


@contextlib.contextmanager
def reserve_baseline(job: Job, reader_id: str) -> Iterator[Record | None]:
    """Yield the job's baseline. No other run prunes its dump until the block ends or this process dies."""
    baseline = select_baseline(job, records(job))
    with contextlib.ExitStack() as reservations:
        reserved_id = None
        while job.history and baseline and baseline.id != reserved_id:
            path = job.path(job.history) / f"{_RESERVATION}-{baseline.id}-{reader_id}"
            with contextlib.suppress(OSError):  # a read-only history
                reservations.enter_context(FileLock(path))
                reservations.callback(path.unlink, missing_ok=True)
            # A run that ended before the lock was taken may have replaced the baseline and pruned it.
            reserved_id, baseline = baseline.id, select_baseline(job, records(job))
        yield baseline


def is_reserved(job: Job, record: Record, except_reader_id: str) -> bool:
    """Return whether a live process other than the run `except_reader_id` uses `record` as its baseline."""
    for path in job.path(job.history).glob(f"{_RESERVATION}-{record.id}-*") if job.history else ():
        if not path.name.endswith(except_reader_id):
            try:
                with FileLock(path, timeout=0):
                    path.unlink(missing_ok=True)  # its process was killed
            except Timeout:
                return True
    return False
