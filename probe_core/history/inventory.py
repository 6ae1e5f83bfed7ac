"""The inventory in a run's output directory: the run's id and the dump files that it wrote."""

from pathlib import Path

from pydantic import BaseModel

from probe_core import folders
from probe_core.output_files import JOB_DUMP_FILES

INVENTORY = ".probe-dumps"


class Inventory(BaseModel):
    run: str  # the run's id; the directory may since have been emptied and reused
    size: int = 0
    files: dict[str, int] = {}  # relative path -> modification time in nanoseconds; empty after pruning

    def write(self, output_directory: Path) -> None:
        folders.write_whole(output_directory / INVENTORY, self.model_dump_json().encode())


def write_inventory(output_directory: Path, run_id: str) -> None:
    files = {
        name: mtime for name, mtime in folders.contents(output_directory).items() if JOB_DUMP_FILES.fullmatch(name)
    }
    size = sum((output_directory / name).stat().st_size for name in files)
    Inventory(run=run_id, size=size, files=files).write(output_directory)


def read_inventory(output_directory: Path, run_id: str) -> Inventory | None:
    """Return None unless `output_directory` holds the run `run_id`."""
    try:
        inventory = Inventory.model_validate_json((output_directory / INVENTORY).read_bytes())
    except (OSError, ValueError):
        return None
    return inventory if inventory.run == run_id else None
