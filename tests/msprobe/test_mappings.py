"""msprobe's mapping files, and the tables and pairing that are written out."""

import csv

import numpy as np
import openpyxl
import pytest
from msprobe.writing import X, call, write

import probe_core
from probe_core.compare import export
from probe_core.compare.mapping_files import read_mappings
from probe_core.errors import UsageError

ACROSS = ("mindspore", "pytorch")
A, B = X + 1, X * 3
SCALE = {"Functional.scale.0.forward": call([A, 7, B], [X, A * B])}
MUL = {"Torch.mul.0.forward": call([B, A], [A * B])}
WORKING = (
    "- {ms_api: Functional.scale, pt_api: Torch.mul, ms_args: [0, 2], pt_args: [1, 0], ms_output: [1], pt_output: [0]}"
)
DOCUMENTED = (
    "ms_api: Functional.scale\npt_api: Torch.mul\nms_args:\n- 0\n- 2\npt_args:\n- 1\n- 0\n"
    "ms_outputs:\n- 1\npt_outputs:\n- 0\n"
)


def cells(prefix, *names):
    """Look-alikes, which only their values tell apart."""
    return {f"{prefix}.{name}.forward.0": call([X], [X * factor]) for name, factor in names}


PORT = cells("Cell", ("body.left.Dense", 2), ("body.right.Dense", 3), ("body.Block", 4))
ORIGINAL = cells("Module", ("encoder.mlp.b.Linear", 3), ("encoder.a.Linear", 2), ("encoder.Layer", 4))
FROM_WINDOWS = ("# 映射\n" + DOCUMENTED).replace("\n", "\r\n")


@pytest.mark.parametrize("text", [WORKING, DOCUMENTED, FROM_WINDOWS.encode("utf-8-sig"), FROM_WINDOWS.encode("utf-16")])
def test_an_api_mapping_reorders_arguments_and_outputs(compare, text):
    found = compare(SCALE, MUL, frameworks=ACROSS, mappings=[text])
    slots = {ours.split("forward.")[1]: theirs.split("forward.")[1] for ours, theirs in found.partners.items()}
    assert slots == {"input.0": "input.1", "input.2": "input.0", "output.1": "output.0"}
    assert (found.verdict, found.row("Functional.scale.0.forward.output.0").verdict) == ("pass", "unmatched")
    assert "matched nothing" not in found.notes


def test_an_api_mapping_serves_either_way_round_and_finds_a_fault(compare):
    assert compare(SCALE, MUL, frameworks=ACROSS).verdict == "incomplete"
    assert compare(MUL, SCALE, frameworks=ACROSS[::-1], mappings=[WORKING]).verdict == "pass"
    wrong = {"Functional.scale.0.forward": call([A, 7, B], [X, A + B])}
    assert compare(wrong, MUL, frameworks=ACROSS, mappings=[WORKING]).named == [("Functional.scale", "")]


def test_an_api_mapping_picks_its_call_among_others(compare):
    square = call([X, X], [X * X])
    bench = {"Torch.mul.0.forward": square, "Torch.mul.1.forward": call([B, A], [A * B])}
    found = compare({"Mint.mul.0.forward": square} | SCALE, bench, frameworks=ACROSS, mappings=[WORKING])
    assert found.partners["Functional.scale.0.forward.output.1"] == "Torch.mul.1.forward.output.0"
    assert found.partners["Mint.mul.0.forward.output.0"] == "Torch.mul.0.forward.output.0"


def test_two_sound_kernels_of_different_jobs_do_not_pass_as_one(compare):
    target, bench = {"Torch.sin.0.forward": call([X], [np.sin(X)])}, {"Torch.cos.0.forward": call([X], [np.cos(X)])}
    assert compare(target, bench, mappings=["- {ms_api: Torch.sin, pt_api: Torch.cos}"]).verdict == "fail"


def test_an_api_mapping_reorders_parameters_and_their_gradients(compare):
    def run(name, first, second):
        return {
            f"{name}.forward.0": call([X], [X], parameters={"p": first, "q": second}),
            f"{name}.parameters_grad.0": {"p": first * 2, "q": second * 2},
        }

    text = (
        "- {ms_api: Cell.norm, pt_api: Module.ln, ms_parameters: [p, q], pt_parameters: [q, p],\n"
        "   ms_parameters_grad: [p, q], pt_parameters_grad: [q, p]}"
    )
    runs = run("Cell.norm.Norm", A, B), run("Module.ln.Norm", B, A)
    assert compare(*runs, frameworks=ACROSS).verdict == "fail"
    found = compare(*runs, frameworks=ACROSS, mappings=[text])
    assert (found.verdict, set(found.rows.verdict), found.notes) == ("pass", {"pass"}, "")


@pytest.mark.parametrize(
    "texts",
    [
        ["body.left.Dense: encoder.a.Linear\nbody.right.Dense: encoder.mlp.b.Linear"],
        ["body: encoder\nleft: a\nright: mlp.b\nDense: Linear"],
        ["TopLayer: {body: encoder}\nBlock: {left: a, right: mlp.b(the second)}"],
        ["Cell: {body: encoder, body.left: encoder.a}\nBlock: {right: mlp.b}"],
        ["TopLayer: {body: encoder}\nBlock: {left: a}", "encoder.right.Dense: encoder.mlp.b.Linear"],
    ],
)
def test_cell_and_layer_mappings_alone_and_combined(compare, texts):
    for order in (slice(None), slice(None, None, -1)):
        found = compare(*(PORT, ORIGINAL)[order], frameworks=ACROSS[order], mappings=texts)
        assert (found.verdict, set(found.rows.verdict), found.notes) == ("pass", {"pass"}, "")


def test_a_layer_mapping_renames_apis_within_a_class(compare, tmp_path):
    dumps = [
        write(tmp_path / kind, {api: call([X], [A]), holder: call([X], [A])}, framework=kind, construct={api: holder})
        for kind, api, holder in [
            ("mindspore", "Primitive.act.FastGeLU.0.forward", "Cell.ffn.Ffn.forward.0"),
            ("pytorch", "NPU.fast_gelu.0.forward", "Module.mlp.Mlp.forward.0"),
        ]
    ]
    found = compare(*dumps, mappings=["Ffn: {act: fast_gelu}"])
    assert (set(found.rows.verdict), found.notes) == ({"pass"}, "")


def test_all_four_combine_and_the_data_mapping_has_the_last_word(compare):
    target = SCALE | PORT | {"Primitive.f.Fused.0.forward": call([A], [A * 5, A * 6])}
    bench = MUL | ORIGINAL | {"NPU.five.0.forward": call([A], [A * 5]), "NPU.six.0.forward": call([A], [A * 6])}
    data = (
        "Primitive.f.Fused.0.forward.output.0: NPU.five.0.forward.output.0\n"
        "Primitive.f.Fused.0.forward.output.1: NPU.six.0.forward.output.0\n"
        "Functional.scale.0.forward.input.2: N/A\n"
    )
    texts = [WORKING, "TopLayer: {body: encoder}\nBlock: {left: a}", "right.Dense: mlp.b.Linear", data]
    found = compare(target, bench, frameworks=ACROSS, mappings=texts)
    assert (found.verdict, "matched nothing" in found.notes) == ("pass", False)
    assert found.row("Primitive.f.Fused.0.forward.output.1").max_abs_error == 0
    assert found.row("Functional.scale.0.forward.input.2").verdict == "unmatched"
    assert found.rows.bench_name.count() == found.rows.bench_name.nunique() == 13


def test_entries_that_match_nothing_are_reported_and_harm_nothing(compare):
    data = "Torch.add.0.forward.input.0: Torch.sub.0.forward.input.0"
    texts = ["left.Dense: a.Linear", WORKING, "Blok: {left: a}", data]
    found = compare(PORT, PORT, frameworks=("mindspore", "mindspore"), mappings=texts)
    assert (found.verdict, set(found.rows.verdict)) == ("pass", {"pass"})
    for entry in ("left.Dense: a.Linear", "Functional.scale: Torch.mul", "Blok: left: a", data):
        assert f"matched nothing in these dumps: `{entry}`" in found.notes


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- ms_api: a.b\n  pt_api: c.d\n  ms_arg: [0]", r"yaml:3: .*did you mean ms_args"),
        ("- {ms_api: a.b, pt_api: c.d, ms_args: [0, 1], pt_args: [0]}", "ms_args has 2 items and pt_args 1"),
        ("ms_api: a.b", "pt_api"),
        ("- a.b", "has the keys ms_api and pt_api"),
        ("a.Dense: b.Linear\na.Dense: c.Linear", "yaml:2: a.Dense is given twice"),
        ("a.Dense:", "a.Dense needs one name"),
        ("Block: {a: [b, c]}", "Block: a needs one name"),
        ("a.Dense:b.Linear", "a space after the colon"),
        ("a.Dense\N{FULLWIDTH COLON}b.Linear", "colon"),
        ("", "is empty"),
    ],
)
def test_a_wrong_entry_is_refused(compare, text, said):
    with pytest.raises(UsageError, match=said):
        compare(SCALE, MUL, "statistics", mappings=[text])


def test_the_pairing_is_written_edited_and_fed_back(compare, probe, tmp_path):
    dumps = write(tmp_path / "a", PORT, framework="mindspore"), write(tmp_path / "b", ORIGINAL)
    assert probe("compare", *dumps, "--out", "first", "--format", "mapping,csv").returncode == 1
    file = tmp_path / "first/data_mapping.yaml"
    written = file.read_text()
    assert compare(*dumps, mappings=[written]).rows.equals(compare(*dumps).rows)
    with pytest.raises(UsageError, match="lies in the output folder"):
        probe_core.compare(*dumps, tmp_path / "first", mappings=[file])
    file.write_text(written.replace(".a.", "@").replace(".mlp.b.", ".a.").replace("@", ".mlp.b."))
    ran = probe("compare", *dumps, "--out", "second", "--data-mapping", file)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("name", ["a\u2028b\u2029\x85", 'a\x7f\x1b\ufffe\r"\\', "层" * 400, "a" * 1100], ids=range(4))
def test_written_mapping_is_read_back_with_any_name(tmp_path, name):
    dump = write(tmp_path / "dump", {f"Torch.{name}.0.forward": call([X], [X])}, "statistics")
    probe_core.compare(dump, dump, tmp_path / "out", formats=["mapping"])
    entries = read_mappings([tmp_path / "out/data_mapping.yaml"]).tensors
    expected = [f"Torch.{name}.0.forward.{role}.0" for role in ("input", "output")]
    assert [entry.old for entry in entries] == [entry.new for entry in entries] == expected


@pytest.mark.parametrize(
    ("task", "column", "text", "cell"),
    [("tensor", "MaxAbsErr", "4.0", 4), ("statistics", "MaxRelativeErr", "100.0%", 1), ("md5", "NPU MD5", None, None)],
)
def test_tables_have_msprobes_columns_and_mark_the_culprit(tmp_path, task, column, text, cell):
    def run(factor):
        y = np.float32([1, 4]) * factor
        entries = {"=SUM(1).x.0.forward": call([X], [y]), "Torch.neg.0.forward": call([y], [-y])}
        return write(tmp_path / str(factor), entries, task)

    probe_core.compare(run(2), run(1), tmp_path / "out", formats=["csv", "xlsx"])
    with (tmp_path / "out/compare.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    header, *lines = openpyxl.load_workbook(tmp_path / "out/compare.xlsx").active.rows
    assert [title.value for title in header] == list(rows[0])
    assert list(rows[0])[:2] == ["NPU Name", "Bench Name"]
    assert [row["Result"] for row in rows] == ["pass", "error", "warning", "warning"]
    assert [line[0].fill.fgColor.rgb for line in lines[:3]] == ["00000000", "FFFFC7CE", "FFFFEB9C"]
    assert "Its inputs agree" in rows[1]["Err_message"]
    assert (rows[0]["NPU Name"][:3], lines[0][0].value[:2], lines[0][0].data_type) == ("'=S", "=S", "s")
    found = rows[1][column], lines[1][list(rows[0]).index(column)].value
    assert found == (text, cell) if text else found[0] == found[1] != rows[1]["BENCH MD5"]


def test_a_long_table_goes_on_in_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SHEET_ROWS", 4)
    dump = write(tmp_path / "a", ORIGINAL, "statistics")
    probe_core.compare(dump, dump, tmp_path / "out", formats=["xlsx"])
    assert [sheet.max_row for sheet in openpyxl.load_workbook(tmp_path / "out/compare.xlsx")] == [5, 3]
    with pytest.raises(UsageError, match="no format xls; use csv, xlsx"):
        probe_core.compare(dump, dump, tmp_path / "other", formats=["xls"])
