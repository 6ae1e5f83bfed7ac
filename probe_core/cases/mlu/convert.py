"""Reads and writes mlu-ops case files."""

import dataclasses
import json
from pathlib import Path
from typing import Any, cast, get_args

from google.protobuf import text_format
from pydantic import BaseModel, PositiveInt

from probe_core.cases.case import Case, Origin, span
from probe_core.cases.measures import threshold
from probe_core.cases.mlu.fields import InvalidFieldError, validate_field_names
from probe_core.cases.mlu.schema import node_type, word
from probe_core.cases.mlu.tensors import NAMES, read_tensor, write_tensor
from probe_core.cases.mlu.twins import from_torch, require_twin, to_torch
from probe_core.cases.options import Limits, Measure
from probe_core.folders import write_whole
from probe_core.store.files import read_inside

_COMMENT = "# precision-probe: "
_OLD_NAMES = {"MAPE": "DIFF1", "MAXAPE": "DIFF3"}


class _Extra(BaseModel):
    """What the schema has no field for. It stands in a comment, on the first line."""

    calls: PositiveInt = 1
    origin: Origin = Origin()
    thresholds: Limits = {}  # in addition to the file's


def _limits(names: list[str], numbers: Any) -> Limits:
    """A negative threshold switches its measure off."""
    pairs = ((_OLD_NAMES.get(name, name), number) for name, number in zip(names, numbers, strict=False))
    return {cast(Measure, name): number if number >= 0 else None for name, number in pairs if name in get_args(Measure)}


def _require_thresholds(names: list[str], thresholds: Any, name_field: str, threshold_field: str) -> None:
    if len(thresholds) < len(names):
        raise InvalidFieldError(f"{name_field} {names[len(thresholds)]} has no {threshold_field}")


def _thresholds(node: Any) -> tuple[Limits, Limits]:
    """For the real and the imaginary part: from test_param, else the node, else the output."""
    if (test := node.test_param).error_func:
        names = [word(test, "error_func", number) for number in test.error_func]
        _require_thresholds(names, test.error_threshold, "error_func", "error_threshold")
        return _limits(names, test.error_threshold), _limits(names, test.error_threshold_imag)
    names = [word(node, "evaluation_criterion", number) for number in node.evaluation_criterion]
    holder = node if node.evaluation_threshold else node.output[0].thresholds
    _require_thresholds(names, holder.evaluation_threshold, "evaluation_criterion", "evaluation_threshold")
    return _limits(names, holder.evaluation_threshold), _limits(names, holder.evaluation_threshold_imag)


def read_mlu(path: Path) -> Case:
    node, content, extra, text = node_type()(), read_inside(path.parent, path.name), _Extra(), ""
    if path.suffix.lower() == ".pb":
        node.ParseFromString(content)
    else:
        text_format.Parse(text := content.decode("utf-8-sig"), node, allow_unknown_field=True)
        if text.startswith(_COMMENT):
            extra = _Extra.model_validate_json(text.partition("\n")[0].removeprefix(_COMMENT))
    if not node.op_name:
        raise ValueError("it has no op_name")
    require_twin(node)
    validate_field_names(text, node.DESCRIPTOR)
    inputs = [read_tensor(tensor, path.parent, drawn=True) for tensor in node.input if "NULL" not in tensor.id]
    case = to_torch(node, inputs, [read_tensor(tensor, path.parent, drawn=False) for tensor in node.output])
    real, imaginary = _thresholds(node)
    device = word(node, "device") if node.HasField("device") else word(node.test_param, "baseline_device")
    return dataclasses.replace(
        case,
        calls=extra.calls,
        origin=extra.origin,
        thresholds=real | extra.thresholds,
        imaginary_thresholds={name: limit for name, limit in imaginary.items() if limit is not None},
        baseline="float64" if device == "CPU" else "stored",
    )


def write_mlu(case: Case, stem: Path, text: bool) -> Path | None:
    """None, with nothing written, unless the format can hold the call: it has no offsets, and 32-bit sizes."""
    node, tensors = node_type()(), [*case.inputs.values(), *case.results.values()]
    fits = all(t.dtype in NAMES and not t.offset and not t.format and span(t) < 2**31 for t, _ in tensors)
    if not fits or list(case.results) != [("output", "0")] or not from_torch(case, node):
        return None
    if not case.inputs:
        node.input.add(id="NULL", shape={"dims": [0]}, layout="LAYOUT_ARRAY", dtype="DTYPE_FLOAT")
    for number, tensor in enumerate(tensors):
        role = "input" if number < len(case.inputs) else "output"
        message = getattr(node, role).add(id=f"input{number + 1}" if role == "input" else "output1")
        write_tensor(message, tensor, None if text else stem.with_name(f"{stem.name}_data{number}_{role}"))
    # mlu-ops needs numbers. Where the case has none it gets the usual ones, and the comment restores our rule.
    wanted = {name: limit for name, limit in case.thresholds.items() if limit is not None}
    numbers = {name: limit for name, limit in wanted.items() if name != "score"} or {"DIFF1": "fixed", "DIFF2": "fixed"}
    node.test_param.baseline_device = "CPU"
    node.test_param.error_func.extend(numbers)
    node.test_param.error_threshold.extend(
        threshold(limit if isinstance(limit, float) else "fixed", case.op, tensors[-1].layout.dtype, 0)
        for limit in numbers.values()
    )
    ours: Limits = {name: wanted.get(name) for name in (*wanted, *numbers)}
    ours = {name: limit for name, limit in ours.items() if name == "score" or not isinstance(limit, float)}
    comment = json.dumps(_Extra(calls=case.calls, origin=case.origin, thresholds=ours).model_dump())
    path = stem.with_name(f"{stem.name}.prototxt")
    write_whole(path, f"{_COMMENT}{comment}\n{text_format.MessageToString(node)}".encode())
    return path
