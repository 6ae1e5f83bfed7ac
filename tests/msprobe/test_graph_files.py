"""MindSpore's dumps of graphs, as only an accelerator writes them. tests/mindspore_port has real ones."""

import numpy as np
import pytest
from msprobe.writing import X

HEADER = (
    "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,"
    "Max Value,Min Value,Avg Value,L2Norm Value,"
)


def table(top=1.5, task=7):
    tensors = [("MatMul", "input", 2), ("MatMul", "output", top), ("ReLU", "input", top), ("ReLU", "output", top)]
    rows = [
        f'{op},Default/network-Net/fc-Dense/{op}-op0,{task},0,{time},{io},0,24,float32,"(2,3)",{high},-1,0.25,2.5,'
        for time, (op, io, high) in enumerate(tensors, 100)
    ]
    return "\n".join([HEADER, *rows, ""])


def write(root, content, place="rank_0/Net/0/0"):
    (root / place).mkdir(parents=True)
    (root / place / "statistic.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1000), (1000, 1)])
def test_statistics_by_rank_and_step(compare, tmp_path, ours, theirs):
    for rank in (0, 1):
        for step in (0, 2):
            place, faulty = f"rank_{rank}/Net/0/{step}", (rank, step) == (1, 0)
            write(tmp_path / "a", table(ours if faulty else 1.5), place)
            write(tmp_path / "b", table(theirs if faulty else 1.5, task=9), place)
    found = compare(tmp_path / "a", tmp_path / "b")
    assert [(c.op, c.module, c.rank, c.step) for c in found.result.culprits] == [("mindspore.MatMul", "fc", 1, 0)]
    assert len(found.rows) == found.rows.bench_name.count() == 16
    assert compare(tmp_path / "a/rank_0", tmp_path / "b/rank_0").verdict == "pass"
    assert compare(tmp_path / "a/rank_0/Net/0/0", tmp_path / "b/rank_1/Net/0/2").verdict == "pass"


@pytest.mark.parametrize(
    "content",
    [
        table().replace("\n", "\r\n").encode("utf-8-sig"),
        table().replace("\n", "\r").encode(),
        table().replace(",", "\t").replace("2\t3", "2,3").encode("utf-16"),
        table().replace(",", ";").replace("2;3", "2,3").replace(".", ","),
        table().replace(",\n", "\n") + "\n,,,\n",
        "sep=,\n" + table(),
    ],
    ids=["windows", "mac", "unicode text", "german", "trimmed", "with a hint"],
)
def test_a_table_that_a_spreadsheet_saved(compare, tmp_path, content):
    found = compare(write(tmp_path / "a", content), write(tmp_path / "b", table()))
    assert (found.verdict, list(found.rows.target_max), set(found.rows.mean_diff)) == ("pass", [2, 1.5, 1.5, 1.5], {0})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", " is empty"),
        (HEADER, " is empty"),
        (table()[:-14], ":5 is malformed"),
        (table().replace("0.25", "much", 1), ":2 is malformed"),
        (table().replace("Slot", "Place"), " lacks the columns slot"),
        (table().replace("fc", "层").encode("gbk"), " is not UTF-8"),
    ],
    ids=range(6),
)
def test_an_empty_or_malformed_table_is_named(compare, tmp_path, content, said):
    found = compare(write(tmp_path / "a", content), write(tmp_path / "b", table()))
    assert (found.verdict, f"a/rank_0/Net/0/0/statistic.csv{said}" in found.problems) == ("incomplete", True)


@pytest.mark.parametrize(
    ("cell", "mean", "norm", "expected"),
    [
        ('"1,234"', "0.25", "2.5", 1234),
        ('"1,234.5"', "0", "2", 1234.5),
        ('"1,234"', '"0,25"', '"2,5"', 1.234),
        ("1.234", '"0,25"', '"2,5"', 1234),
        ("1.234", "0", "2", 1.234),
        ('"1,234"', "0", "2", None),
        ('"1,234"', '"0,25"', "2.5", None),
    ],
)
def test_decimal_separator_follows_the_unambiguous_numbers(compare, tmp_path, cell, mean, norm, expected):
    dump = write(tmp_path / "a", table(cell).replace("0.25,2.5", f"{mean},{norm}"))
    found = compare(dump, dump)
    if expected is None:
        assert found.verdict == "incomplete"
        assert "may be a decimal or a thousands separator" in found.problems
    else:
        assert list(found.rows.target_max) == [2, expected, expected, expected]


def test_long_names_repeated_kernels_and_an_empty_file(compare, tmp_path):
    for side in "ab":
        (folder := tmp_path / side / "rank_0/Net/0/0").mkdir(parents=True)
        for time, role in enumerate(["input", "output"] * 2):
            np.save(folder / f"Neg.Default_Neg-op0.1.0.{time}.{role}.0.DefaultFormat.float32.npy", X * (-1) ** time)
    long = next(folder.glob("*.3.output.*"))
    long.rename(folder / f"{'1' * 32}.npy")
    (folder / "mapping.csv").write_text(f"{'1' * 32}.npy,{long.name}\n")
    found = compare(tmp_path / "a", tmp_path / "b")
    assert (found.verdict, found.row("Default_Neg-op0#1.output.0").cosine) == ("pass", 1)
    (file := next(folder.glob("*.0.0.input.*"))).write_bytes(b"")
    found = compare(tmp_path / "a", tmp_path / "b")
    assert (found.verdict, str(file) in found.problems) == ("incomplete", True)
