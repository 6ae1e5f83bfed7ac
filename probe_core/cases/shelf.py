"""A folder of cases, in either format."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.text_format import ParseError

from probe_core.cases.case import Case
from probe_core.cases.files import read_json, write_json
from probe_core.cases.mlu.convert import read_mlu, write_mlu
from probe_core.cases.options import SUFFIX, CaseOptions
from probe_core.errors import DamagedDump, UsageError
from probe_core.folders import write_whole

_MLU = (".prototxt", ".pb")


def find(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root]
    found = sorted(p for p in root.rglob("[!.]*") if p.name.lower().endswith((SUFFIX, *_MLU)))
    if not found:
        raise UsageError(f"{root} holds no case (*{SUFFIX}, *.prototxt or *.pb); `probe cases make` writes them")
    return found


def read(path: Path) -> Case:
    try:
        return read_mlu(path) if path.suffix.lower() in _MLU else read_json(path)
    except (ValueError, TypeError, OverflowError, MemoryError, RecursionError, ParseError, DecodeError) as error:
        raise DamagedDump(f"{path} is not a valid case: {str(error)[:300]}") from None


def write(case: Case, root: Path, options: CaseOptions) -> Path:
    stem, text = root / case.folder / case.name, options.data_of(case.op) == "text"
    stem.parent.mkdir(parents=True, exist_ok=True)
    return (options.format == "prototxt" and write_mlu(case, stem, text)) or write_json(case, stem, text)[0]


def written(case: Case, root: Path) -> Path | None:
    """The file that holds this case's signature."""
    paths = (root / case.folder / (case.name + suffix) for suffix in (SUFFIX, ".prototxt"))
    return next(filter(Path.exists, paths), None)


def add_calls(path: Path, calls: int) -> None:
    """Both formats begin with the count, in JSON."""
    write_whole(
        path, re.sub(rb'(?<="calls": )\d+', lambda old: b"%d" % (int(old[0]) + calls), path.read_bytes(), count=1)
    )
