"""Reads MindSpore's own dumps of compiled graphs: `.npy` files, or else `statistic.csv`."""

import codecs
import csv
import functools
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from probe_core.errors import DamagedDump, describe
from probe_core.findings import Phase
from probe_core.store.files import read_inside
from probe_core.store.foreign import ForeignStep, Leaf, Place, dtype_name, rough_statistics
from probe_core.store.manifest import Manifest
from probe_core.store.reader import Dump, Key, Step
from probe_core.store.records import Kind, Role

STATISTICS, LONG_NAMES = "statistic.csv", "mapping.csv"
_LEVELS = ("rank_*", "*", "*", "[0-9]*")  # rank, net, graph, step
_FILE = re.compile(r"([^.]+)\.(.+)\.\d+\.\d+\.(\d+)\.(input|output)\.(\d+)\.[^.]+(?:\.([^.]+))?\.npy")
_NEEDED = ("op type", "op name", "timestamp", "io", "slot", "data type", "shape")
_FIGURES = ("max value", "min value", "avg value", "l2norm value")
_WORDS = {"": None, "null": None, "n/a": None, "false": 0.0, "true": 1.0}
_NUMBER_FORMATS = {  # by decimal separator; the other of `.` and `,` may group thousands
    decimal: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+(?![eE])|\d*)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_CELL = re.compile(r"(.+?)-[A-Z_]\w*?[_/]")  # attribute-Class/ in a scope; a file's name has _ for /
_WRAPPERS = ("network", "_backbone", "optimizer")
_COLLECTIVES = ("AllReduce", "AllGather", "ReduceScatter", "Broadcast", "AlltoAll", "AlltoAllV", "Receive")
_RANDOM = re.compile(
    r"Dropout(\dD|Ext|GenMask)?|Standard(Normal|Laplace)|Uniform\w+|Random\w+|Bernoulli\w*|Multinomial"
)


class Record(NamedTuple):
    """One tensor of one run of a kernel."""

    time: float
    kernel: str
    scope: str
    role: Role
    slot: str
    leaf: Leaf


def open_graph(root: Path) -> Dump | None:
    """Takes the root, or any folder down to `rank_<rank>/<net>/<graph>/<step>`. None if there is no such dump."""
    folders: dict[Key, list[Path]] = defaultdict(list)
    for depth in range(len(_LEVELS) + 1):
        for folder in sorted(root.glob("/".join(_LEVELS[-depth:]))) if depth else [root]:
            place = re.fullmatch(r"rank_(\d+)/[^/]+/[^/]+/(\d+)", "/".join(folder.parts[-4:]))
            if place and folder.is_dir():
                folders[int(place[2]), int(place[1])].append(folder)
        if folders:
            break
    openers: dict[Key, Callable[[], Step]] = {
        key: functools.partial(_read_step, folders[key], key) for key in sorted(folders)
    }
    return Dump(root, openers, []) if openers else None


def _read_step(folders: list[Path], key: Key) -> Step:
    """One step may run several graphs."""
    manifest = Manifest(
        framework="mindspore", task="statistics", step=key[0], rank=key[1], traced=True, unfinished=None
    )
    manifest.environment = {"dumped_by": "mindspore"}
    step, records = ForeignStep(Path(os.path.commonpath(folders)), manifest), list[Record]()
    for folder in folders:
        if folder.resolve() != folder:
            raise DamagedDump(f"{folder} is a link")
        names = sorted(name for name in os.listdir(folder) if name.endswith(".npy"))
        if names:
            manifest.task = "tensor"
            records += _files(step, folder, names)
        elif os.path.lexists(folder / STATISTICS):
            records += _statistics(folder)
        else:
            raise DamagedDump(f"{folder} holds neither .npy files nor a {STATISTICS}")
    gradients: set[int] = set()  # of values, which show the phase of a kernel whose scope does not
    for run in _runs(records):
        first = run[0]
        leaves = [(r.role, r.slot, r.leaf) for r in sorted(run, key=lambda r: (r.role, int(r.slot)))]
        try:
            call = step.add(_kind(first.kernel), _place(first.kernel, first.scope), leaves)
        except (ValueError, AttributeError) as error:
            raise DamagedDump(f"{first.scope} in {step.folder} is malformed ({describe(error)})") from None
        if not call.module and call.phase == "forward" and any(id(t.value) in gradients for t in call.inputs):
            call = step.calls[call.row] = call._replace(phase="backward")
        if call.phase == "backward":
            gradients |= {id(t.value) for t in call.results if t.value and t.layout.size > 1}
    return step


def _runs(records: list[Record]) -> list[list[Record]]:
    """A kernel has run again when one of its slots repeats. Runs are in the order in which they ended."""
    runs: list[dict[tuple[Role, str], Record]] = []
    latest: dict[str, dict[tuple[Role, str], Record]] = {}
    count: dict[str, int] = defaultdict(int)
    for record in sorted(records, key=lambda record: record.time):
        if record.scope not in latest or (record.role, record.slot) in latest[record.scope]:
            latest[record.scope] = {}
            runs.append(latest[record.scope])
            count[record.scope] += 1
        again = f"#{count[record.scope] - 1}" if count[record.scope] > 1 else ""
        leaf = record.leaf._replace(name=f"{record.scope}{again}.{record.role}.{record.slot}")
        latest[record.scope][record.role, record.slot] = record._replace(leaf=leaf)
    return sorted((list(run.values()) for run in runs), key=lambda run: run[-1].time)


def _kind(kernel: str) -> Kind:
    if kernel == "Parameter":  # as the step leaves it
        return "saved"
    return "collective" if kernel in _COLLECTIVES else "random" if _RANDOM.fullmatch(kernel) else "compute"


def _place(kernel: str, scope: str) -> Place:
    if kernel == "Parameter":
        return Place("optimizer", "", scope)
    cells = _CELL.findall(re.sub(r"^.*?Default[_/]", "", scope)) if "Default" in scope else []
    phase: Phase = "backward" if scope.startswith("Gradients") else "optimizer" if "optimizer" in cells else "forward"
    module = ".".join(cell for cell in cells if cell not in _WRAPPERS)
    return Place("recompute" if scope.startswith("recompute") else phase, module, f"mindspore.{kernel}", scope)


def _files(step: ForeignStep, folder: Path, names: list[str]) -> Iterator[Record]:
    rows = _rows(folder, LONG_NAMES) if os.path.lexists(folder / LONG_NAMES) else []
    long_names = {row[0]: row[1] for _, row in rows if len(row) > 1}
    for name in names:
        if found := _FILE.fullmatch(long_names.get(name, name)):
            kernel, scope, time, role, slot, dtype = found.groups()
            leaf = Leaf("", dtype_name(dtype or ""), None, file=str((folder / name).relative_to(step.folder)))
            yield Record(int(time), kernel, scope, "input" if role == "input" else "output", slot, leaf)
        else:
            step.problems.append(
                f"{folder / name} is not named as MindSpore names a tensor, nor listed in {LONG_NAMES}"
            )


def _rows(folder: Path, name: str) -> list[tuple[int, list[str]]]:
    """With their lines. A spreadsheet may have saved the file with another encoding or separator."""
    content = read_inside(folder, name)
    try:
        text = content.decode(
            "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        )
        text = re.sub(r"\Asep=.(?=[\r\n])", "", text)
        separator = max(",;\t", key=re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except UnicodeDecodeError:
        raise DamagedDump(f"{folder / name} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise DamagedDump(f"{folder / name} is cut short or is no CSV: {error}") from None


def _statistics(folder: Path) -> Iterator[Record]:
    file, rows = folder / STATISTICS, _rows(folder, STATISTICS)
    if len(rows) < 2:
        raise DamagedDump(f"{file} is empty")
    header = [title.lower() for title in rows[0][1]]
    if missing := [title for title in _NEEDED if title not in header] or (
        [] if {*_FIGURES} & {*header} else [*_FIGURES]
    ):
        raise DamagedDump(f"{file} lacks the columns {', '.join(missing)}")
    width = max(index for index, title in enumerate(header, 1) if title)
    number_columns = [index for index, title in enumerate(header) if title in (*_FIGURES, "timestamp")]
    decimal_separator = _detect_decimal_separator(
        row[index] for _, row in rows[1:] for index in number_columns if index < len(row)
    )
    for line, row in rows[1:]:
        if row == rows[0][1]:  # written again by each process that appends
            continue
        try:
            if len(row) < width or any(row[width:]):
                raise ValueError(f"it has {len(row)} fields, and the header {width}")
            yield _record(dict(zip(header, row, strict=False)), decimal_separator)
        except ValueError as error:
            raise DamagedDump(f"{file}:{line} is malformed: {error}") from None


def _detect_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the decimal separator that the unambiguous numbers use; None if there are none, or if they disagree."""
    separators = set()
    for cell in cells:
        candidates = [separator for separator, pattern in _NUMBER_FORMATS.items() if pattern.fullmatch(cell)]
        separators.update(candidates if len(candidates) == 1 else [])
    return separators.pop() if len(separators) == 1 else None


def _parse_number(text: str, decimal_separator: str | None) -> float | None:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if decimal_separator and _NUMBER_FORMATS[decimal_separator].fullmatch(text):
        return float(text.replace("," if decimal_separator == "." else ".", "").replace(",", "."))
    if "," in text:
        raise ValueError(
            f"the comma in {text} may be a decimal or a thousands separator; "
            "save the file with decimal points and without thousands separators"
        )
    return float(text)


def _record(row: dict[str, str], decimal_separator: str | None) -> Record:
    if row["io"] not in ("input", "output") or not re.fullmatch(r"[(\[]?[\d\s,x]*[)\]]?", row["shape"]):
        raise ValueError(f"IO must be input or output, and Shape a list of sizes, not {row['io']} and {row['shape']}")
    shape = tuple(map(int, re.findall(r"\d+", row["shape"])))
    figures = [_parse_number(row.get(title, ""), decimal_separator) for title in _FIGURES]
    summary = rough_statistics(*figures) if 0 in shape or any(figure is not None for figure in figures) else None
    leaf = Leaf("", dtype_name(row["data type"]), shape, summary)
    role: Role = "input" if row["io"] == "input" else "output"
    timestamp = _parse_number(row["timestamp"], decimal_separator) or 0.0
    return Record(timestamp, row["op type"], row["op name"], role, str(int(row["slot"])), leaf)
