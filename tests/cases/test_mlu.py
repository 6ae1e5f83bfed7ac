"""The case files of mlu-ops."""

from pathlib import Path

import numpy as np
import pytest
import warm
from cases.helping import ran, replacing

from probe_core.cases import make_cases, shelf
from probe_core.cases.mlu.fields import InvalidFieldError
from probe_core.cases.mlu.schema import node_type
from probe_core.errors import DamagedDump

PUBLIC = Path(__file__).parents[2].parent / "shared" / "data" / "mlu_cases"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public mlu-ops cases")


def prototxt(folder, dtype, values, shape="dims: 2", op="abs", name="a", more=""):
    path = folder / f"{name}.prototxt"
    described = f"shape: {{ {shape} }} layout: LAYOUT_ARRAY dtype: DTYPE_{dtype}"
    path.write_text(f'op_name: "{op}" input {{ id: "x" {described} {values} }} output {{ id: "y" {described} }} {more}')
    return path


@public
def test_the_public_cases_pass(tmp_path):
    result, rows = ran(PUBLIC, tmp_path / "out")
    assert (result.verdict, list(rows.verdict)) == ("pass", ["pass"] * 10)
    stored = [path for path in shelf.find(PUBLIC) if shelf.read(path).baseline == "stored"]
    assert [path.parent.name for path in stored] == ["fft", "logspace"]


@public
def test_a_stored_gpu_output_is_the_baseline(tmp_path):
    text = (PUBLIC / "fft" / "fft_0.prototxt").read_text()
    (tmp_path / "fft.prototxt").write_text(text.replace("c1bf5723", "c1bf0000"))
    result, rows = ran(tmp_path / "fft.prototxt", tmp_path / "out")
    assert (result.verdict, rows.diff1_threshold[0]) == ("fail", 1e-5)


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("FLOAT", 'value_h: "41200000" value_h: "0"', [10, 0]),
        ("HALF", 'value_h: "3c00" value_h: "c000"', [1, -2]),
        ("DOUBLE", 'value_h: ["3ff0000000000000", "1"]', [1, 5e-324]),
        ("FLOAT", "value_f: 1.5 value_f: -inf", [1.5, -np.inf]),
        ("FLOAT", "value_i: 1092616192 value_i: -1082130432", [10, -1]),
        ("HALF", "value_i: 15360 value_i: -16384", [1, -2]),
        ("DOUBLE", "value_l: 4607182418800017408 value_l: 0", [1, 0]),
        ("BFLOAT16", "value_ui: 16256 value_ui: 49152", [1, -2]),
        ("INT32", "value_i: 7 value_i: -7", [7, -7]),
        ("BOOL", "value_i: 1 value_i: 0", [True, False]),
        ("INT64", "value_l: 9007199254740993 value_l: -1", [2**53 + 1, -1]),
        ("UINT64", "value_ul: 18446744073709551615 value_ul: 0", [2**64 - 1, 0]),
        ("COMPLEX_FLOAT", "value_f: [1, 2, 3, 4]", [1 + 2j, 3 + 4j]),
        ("FLOAT", 'path: "side"', [3, 4]),
        ("FLOAT", "random_data { lower_bound: 2 upper_bound: 2 }", [2, 2]),
        ("FLOAT", "random_data { distribution: GAUSSIAN mu: 5 sigma: 0 }", [5, 5]),
        ("FLOAT", "value_f: [1, 2] random_data { seed: 1 } onchip_dtype: DTYPE_FLOAT", [1, 2]),
    ],
)
def test_each_value_encoding(tmp_path, dtype, values, expected):
    np.array([3, 4], "f4").tofile(tmp_path / "side")
    assert shelf.read(prototxt(tmp_path, dtype, values)).inputs["self"].values().tolist() == expected


def test_strided_values_cover_the_memory(tmp_path):
    case = shelf.read(prototxt(tmp_path, "FLOAT", "value_f: [0, 1, 2, 3, 4]", "dims: [2, 2] dim_stride: [1, 3]"))
    assert case.inputs["self"].values().tolist() == [[0, 3], [1, 4]]
    assert (case.op, case.inputs["out"].layout.strides) == ("aten.abs.out", (1, 3))


def test_upper_case_suffix_is_read(tmp_path):
    path = prototxt(tmp_path, "FLOAT", "value_f: [1, 2]").rename(tmp_path / "X.PROTOTXT")
    assert shelf.find(tmp_path) == [path]
    assert shelf.read(path).op == "aten.abs.default"


def test_the_binary_form_is_read_too(tmp_path):
    tensor = {"shape": {"dims": [1]}, "dtype": "DTYPE_FLOAT", "value_f": [4.0]}
    (tmp_path / "a.pb").write_bytes(node_type()(op_name="sqrt", input=[tensor], output=[tensor]).SerializeToString())
    assert shelf.read(tmp_path / "a.pb").signature == "aten.sqrt.default(self=float32[1])"


@pytest.mark.parametrize(
    ("values", "message"),
    [("value_f: 1", "has 1 values, and needs 2"), ('path: "../x"', "outside"), ("", "no values"), ("value_f: {", "1:")],
)
def test_a_bad_file_is_refused(tmp_path, values, message):
    with pytest.raises(DamagedDump, match=message):
        shelf.read(prototxt(tmp_path, "FLOAT", values))


@pytest.mark.parametrize(
    ("tensor_fields", "node_fields", "message"),
    [
        ("d_type: DTYPE_HALF", "", "Tensor has no field d_type; did you mean dtype"),
        ("precision: DTYPE_HALF", "", "Tensor has no field precision"),
        ("random_data < upper: 3 >", "", "RandomData has no field upper"),
        ("", "\ntest_param { error_func: DIFF1 error_treshold: 0.1 }", "line 2: TestParam has no field error_treshold"),
        ("", "test_parm { error_func: DIFF1 error_threshold: 0.1 }", "did you mean test_param"),
        ("", "log_param { logbase: MLUOP_LOG_2 }", "did you mean log_base"),
        ("", "test_param { error_func: [DIFF1, DIFF2] error_threshold: 0.1 }", "DIFF2 has no error_threshold"),
        ("", "evaluation_criterion: DIFF1", "DIFF1 has no evaluation_threshold"),
    ],
)
def test_misspelt_field_is_refused(tmp_path, tensor_fields, node_fields, message):
    with pytest.raises(InvalidFieldError, match=message):
        shelf.read(prototxt(tmp_path, "FLOAT", f"value_f: [1, 2] {tensor_fields}", more=node_fields))


def test_case_with_misspelt_field_is_unchecked_and_valid_unused_fields_are_skipped(tmp_path):
    unused = 'sqrt_param { prefer: COMPUTATION_FAST } api_name: "d_type: {" test_param { latency: 1 } # d_type: 1'
    prototxt(tmp_path, "FLOAT", "value_f: [1, 2] position: 0 is_cpu_scalar: false", op="sqrt", more=unused)
    prototxt(tmp_path, "FLOAT", "value_f: [1, 2] d_type: DTYPE_HALF", name="b")
    result, rows = ran(tmp_path, tmp_path / "out")
    assert list(rows.verdict) == ["pass", "unchecked"]
    assert "b.prototxt was not run: line 1: Tensor has no field d_type; did you mean dtype?" in result.notes


def test_an_operator_with_no_twin_is_unchecked_and_finite_values_count_beside_nan(tmp_path):
    rule = "test_param { error_func: DIFF1 error_threshold: 0.003 }"
    prototxt(tmp_path, "FLOAT", "value_f: [-1, 4]", op="sqrt", more=rule)
    prototxt(tmp_path, "FLOAT", "", op="roi_crop", name="b", more="op_type: ROI_CROP roi_param { size: 3 }")
    _, rows = ran(tmp_path, tmp_path / "out", setup=replacing(tmp_path, "sqrt", "stock(*args) * 2"))
    assert list(rows.verdict) == ["fail", "unchecked"]
    assert list(rows.why) == [
        "Its output 0 has DIFF1 = 1; the threshold is 0.003.",
        "mlu-ops' roi_crop has no torch twin",
    ]


def test_written_prototxt_loses_nothing(script, tmp_path):
    training = script("""
        import torch
        class Model(torch.nn.Linear):
            def forward(self, x, half):
                spectrum = torch.fft.rfft(x, norm="ortho")
                torch.fft.irfft(spectrum), torch.fft.ifft(spectrum), spectrum.abs(), torch.logspace(1, 3, 9)
                x.T.sqrt(), x.sqrt(), x.sqrt(), half.log2(), half.double().lgamma()
                x.logcumsumexp(1), x / x[:1].expand(6, 8)
                x[1:].log(), x / 3, torch.logspace(0.1, 3, 9)
        Model(1, 1)(torch.rand(6, 8) * 1e-7, torch.rand(40).bfloat16())
    """)
    warm.dump(tmp_path / "dump", training)
    for data, outputs in ("text", True), ("binary", False), ("shapes", False):
        ours = make_cases(tmp_path / "dump", tmp_path / "json", data=data, outputs=outputs).files
        theirs = make_cases(tmp_path / "dump", tmp_path / data, data=data, outputs=outputs, format="prototxt").files
        left = [path.parent.name.split(".")[1] for path in theirs if path.suffix == ".json"]
        assert left == ["_to_copy", "log", "div", "logspace"]
        for a, b in zip(map(shelf.read, ours), map(shelf.read, theirs), strict=True):
            assert (a.calls, a.origin, a.thresholds["score"]) == (b.calls, b.origin, b.thresholds["score"])
            for x, y in [
                *((x, b.inputs[slot]) for slot, x in a.inputs.items()),
                (*a.results.values(), *b.results.values()),
            ]:
                assert (x.layout, x.memory().tobytes()) == (y.layout, y.memory().tobytes())
    for path in (tmp_path / "text").rglob("*.prototxt"):  # the twins must give what the training got
        path.write_text(path.read_text().partition("\n")[2].replace("baseline_device: CPU", "baseline_device: GPU"))
    result, rows = ran(tmp_path / "text", tmp_path / "out")
    assert (result.verdict, set(rows.verdict), rows.diff1.max()) == ("pass", {"pass"}, pytest.approx(0, abs=1e-6))
