"""Writes compare.parquet again: as a table with msprobe's column names, or as a data_mapping."""

import csv
import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import xlsxwriter

from probe_core.compare.mapping_files import NO_PARTNER
from probe_core.findings import Finding

SHEET_ROWS = 2**20 - 1  # below the header
_MAX_IMPLICIT_KEY_BYTES = 1024  # a longer YAML key needs the `?` indicator
_STATISTICS = {"max": "Max", "min": "Min", "mean": "Mean", "norm": "L2norm"}
_HEAD = {
    "NPU Name": "name",
    "Bench Name": "bench_name",
    "NPU Dtype": "dtype",
    "Bench Dtype": "bench_dtype",
    "NPU Tensor Shape": "shape",
    "Bench Tensor Shape": "bench_shape",
}
_SUMMARY = {
    f"{title} {word.lower()}": f"{side}_{name}"
    for title, side in (("NPU", "target"), ("Bench", "bench"))
    for name, word in _STATISTICS.items()
}
_MEASURES = {
    "tensor": {
        "Cosine": "cosine",
        "EucDist": "euclidean",
        "MaxAbsErr": "max_abs_error",
        "MaxRelativeErr": "max_relative_error",
        "One Thousandth Err Ratio": "within_1e3",
        "Five Thousandths Err Ratio": "within_5e3",
        **_SUMMARY,
    },
    "statistics": {
        **{f"{word} diff": f"{name}_diff" for name, word in _STATISTICS.items()},
        **{f"{name.title()}RelativeErr": f"{name}_relative_diff" for name in _STATISTICS},
        **_SUMMARY,
    },
    "checksum": {"NPU MD5": "hash", "BENCH MD5": "bench_hash"},
}
_TAIL = {
    "Result": "result",
    "Err_message": "why",
    "NPU_Stack_Info": "source",
    "Step": "step",
    "Rank": "rank",
    "Module": "module",
    "Phase": "phase",
}
_RESULTS = {"fail": "error", "inherited": "warning"}
_FILLS = {"error": "#FFC7CE", "warning": "#FFEB9C"}


def _records(out: Path, *columns: str) -> Iterator[dict[str, Any]]:
    for batch in pq.ParquetFile(out / "compare.parquet").iter_batches(10_000, columns=list(columns) or None):
        yield from batch.to_pylist()


def _columns(out: Path) -> dict[str, str]:
    """By what the dumps let the check measure. Of its measures, only checksums are free of rounding."""
    mode = "statistics"
    for row in _records(out, "euclidean", "rounding"):
        if row["euclidean"] is not None:
            return _HEAD | _MEASURES["tensor"] | _TAIL
        mode = "checksum" if row["rounding"] == 0 else mode
    return _HEAD | _MEASURES[mode] | _TAIL


def _table(out: Path, findings: Sequence[Finding], columns: dict[str, str]) -> Iterator[tuple[str, list[Any]]]:
    """Each row's result, and its cells."""
    blamed = {(finding.step, finding.rank, finding.call): finding for finding in findings[::-1]}
    for row in _records(out):
        finding = blamed.get((row["step"], row["rank"], row["call"]))
        made_nan = finding and finding.cause == "nonfinite" and row["nonfinite"] and row["role"] != "input"
        result = "error" if made_nan else _RESULTS.get(row["verdict"], row["verdict"])
        row |= {"result": result, "why": finding.why if finding and result == "error" else None}
        row |= {key: row[key] or NO_PARTNER for key in ("name", "bench_name")}
        yield result, [str(row[key]) if isinstance(row[key], list) else row[key] for key in columns.values()]


def _write_csv(out: Path, findings: Sequence[Finding]) -> None:
    """With a byte order mark, by which Excel knows UTF-8."""

    def text(key: str, cell: Any) -> Any:
        if isinstance(cell, str):  # a spreadsheet would run it as a formula
            return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        return f"{cell * 100}%" if cell is not None and key.endswith("_relative_diff") else cell

    columns = _columns(out)
    with (out / "compare.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(text, columns.values(), cells) for _, cells in _table(out, findings, columns))


def _write_xlsx(out: Path, findings: Sequence[Finding]) -> None:
    columns = _columns(out)
    with xlsxwriter.Workbook(out / "compare.xlsx", {"constant_memory": True, "use_zip64": True}) as book:
        shares = [{"num_format": "0.0000%"} if key.endswith("_relative_diff") else {} for key in columns.values()]
        plain, bold = [book.add_format(share) for share in shares], book.add_format({"bold": True})
        styles = {key: [book.add_format(s | {"bg_color": fill}) for s in shares] for key, fill in _FILLS.items()}

        def new_sheet() -> Any:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, list(columns), bold)
            sheet.freeze_panes(1, 1)
            sheet.set_column(0, 1, 60)
            sheet.set_column(2, len(columns) - 1, 16)
            sheet.autofilter(0, 0, 0, len(columns) - 1)
            return sheet

        sheet, line = new_sheet(), 0
        for result, cells in _table(out, findings, columns):
            sheet, line = (sheet, line + 1) if line < SHEET_ROWS else (new_sheet(), 1)
            for column, (cell, style) in enumerate(zip(cells, styles.get(result, plain), strict=True)):
                if cell is None or (not isinstance(cell, str) and math.isfinite(cell)):
                    sheet.write(line, column, cell, style)
                else:  # never as a formula or a link
                    sheet.write_string(line, column, str(cell), style)


def _write_mapping(out: Path, findings: Sequence[Finding]) -> None:
    """A name holds no step or rank, so one whose partner changes between them is left to the aligner."""
    partners: dict[str, str | None] = {}
    for row in _records(out, "name", "bench_name"):
        if row["name"] is not None:
            partner = row["bench_name"] or NO_PARTNER
            partners[row["name"]] = partner if partners.get(row["name"], partner) == partner else None
    with (out / "data_mapping.yaml").open("w", encoding="utf-8") as file:
        file.write(
            f"# The target's tensor: the bench's, or {NO_PARTNER} for none. Edit, and pass with --data-mapping.\n"
        )
        for name, bench_name in partners.items():
            if bench_name:
                key = _quote_yaml(name)
                key = key if len(key.encode()) < _MAX_IMPLICIT_KEY_BYTES else f"? {key}\n"
                file.write(f"{key}: {_quote_yaml(bench_name)}\n")


def _quote_yaml(text: str) -> str:
    """Return a double-quoted YAML scalar. JSON leaves U+0085 and U+2028 unescaped, which are line breaks in YAML."""
    quoted = json.dumps(text, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)


FORMATS: dict[str, Callable[[Path, Sequence[Finding]], None]] = {
    "csv": _write_csv,
    "xlsx": _write_xlsx,
    "mapping": _write_mapping,
}
