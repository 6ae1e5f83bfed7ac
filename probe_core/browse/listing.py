"""A dump's calls and tensors as lines of text."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from pydantic import NonNegativeInt, model_validator

from probe_core.capture.patterns import PatternUsage
from probe_core.capture.selection import Filter
from probe_core.errors import DamagedDump, UsageError
from probe_core.numerics.dtypes import Array
from probe_core.progress import say
from probe_core.store.reader import Dump, Step
from probe_core.store.records import OPERATORS, Call, Tensor

T = TypeVar("T")
WIDTH = 120
WIDEST_COLUMN = 48
LISTED_TENSORS = 6  # on each side of a call's line: a `foreach` operator has hundreds
PRINTED_WHOLE = 400  # elements


class ShowOptions(Filter):
    tensor: NonNegativeInt | None = None
    call: NonNegativeInt | None = None
    at: str | None = None
    step: NonNegativeInt | None = None
    rank: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _one_thing(self) -> "ShowOptions":
        if self.tensor is not None and self.call is not None:
            raise ValueError("give a tensor or a call, not both")
        if self.at is not None and self.tensor is None:
            raise ValueError("`at` needs a tensor's number")
        return self


def lines(dump: Dump, options: ShowOptions) -> Iterator[str]:
    """Numbers count within a step, so one tensor or call is taken from the first step that fits."""
    for problem in dump.problems:
        say(problem)
    if not dump.openers:
        raise DamagedDump(f"no step of {dump.path} can be read")
    keys = [
        (step, rank) for step, rank in dump.openers if options.step in (None, step) and options.rank in (None, rank)
    ]
    if not keys:
        steps, ranks = (sorted({*numbers}) for numbers in zip(*dump.openers, strict=True))
        raise UsageError(f"{dump.path} has the steps {steps} and the ranks {ranks}")
    for key in keys if options.tensor is None and options.call is None else keys[:1]:
        step = dump.openers[key]()
        yield f"step {key[0]}, rank {key[1]}: {len(step.calls):,} calls, {len(step.tensors):,} tensors"
        yield from step.shortfalls
        if options.tensor is not None:
            yield from _tensor(step, _numbered(step.tensors, options.tensor, "tensor"), options.at)
        elif options.call is not None:
            yield from _call(_numbered(step.calls, options.call, "call"))
        else:
            yield from _calls(step, options)


def _numbered(items: Sequence[T], number: int, noun: str) -> T:
    if number >= len(items):
        raise UsageError(f"there is no {noun} {number}: the step has {len(items):,}, counted from 0")
    return items[number]


def _calls(step: Step, wanted: Filter) -> Iterator[str]:
    calls = [call for call in step.calls if wanted.wants(call.phase, call.module, _operator(call))]
    usage = PatternUsage(wanted)
    for call in step.calls:
        (usage.operator_calls if call.kind in OPERATORS else usage.module_calls).add((call.module, call.op))
    yield from usage.describe_unmatched(step.title)
    if not calls:
        yield "No call matches."
        return
    rows = [("call", "phase", "module", "op", "source", "tensors")]
    for call in calls:
        tensors = " -> ".join(_several(side) for side in (call.inputs, call.results) if side)
        rows.append((str(call.row), call.phase, call.module or "(root)", _what(call), call.source or "", tensors))
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _operator(call: Call) -> str | None:
    return call.op if call.kind in OPERATORS else None


def _what(call: Call) -> str:
    return _operator(call) or f"{call.kind} of {call.op}"


def _several(tensors: list[Tensor]) -> str:
    more = [f"{len(tensors) - LISTED_TENSORS} more"] if len(tensors) > LISTED_TENSORS else []
    return ", ".join([*map(_brief, tensors[:LISTED_TENSORS]), *more])


def _brief(tensor: Tensor) -> str:
    return f"#{tensor.row} {tensor.layout.dtype}{list(tensor.layout.shape)}"


def _heading(call: Call) -> str:
    place = ", ".join(filter(None, [call.phase, call.node, call.source]))
    return f"call {call.row}: {_what(call)} in {call.module or 'the root module'} ({place})"


def _described(tensor: Tensor) -> Iterator[str]:
    layout, statistics = tensor.layout, tensor.value and tensor.value.statistics
    memory = filter(None, [f"strides {list(layout.strides)}", layout.device, layout.format])
    yield f"  {_brief(tensor)}: {tensor.role} {tensor.slot}; {', '.join(memory)}"
    if statistics:
        figures = ((name, figure) for name, figure in statistics._asdict().items() if figure is not None)
        yield "      " + ", ".join(f"{name} {figure:.8g}" for name, figure in figures)


def _call(call: Call) -> Iterator[str]:
    yield _heading(call)
    yield f"  arguments: {call.args}"
    for tensor in call.tensors:
        yield from _described(tensor)


def _tensor(step: Step, tensor: Tensor, at: str | None) -> Iterator[str]:
    yield _heading(step.calls[tensor.call])
    yield from _described(tensor)
    if not (tensor.value and tensor.value.stored):
        yield "The dump does not hold its values."
        return
    array = step.load(tensor) if at is None else _part(step.load(tensor), at)
    most = PRINTED_WHOLE if at is None else sys.maxsize
    foreign = array.dtype.type.__module__ != "numpy"  # bfloat16 and float8, each of whose values is a float32
    yield np.array2string(array.astype(np.float32) if foreign else array, WIDTH, threshold=most, floatmode="unique")


def _part(array: Array, at: str) -> Array:
    """`at` is what goes between numpy's brackets."""

    def index(text: str) -> object:
        if ":" in text:
            return slice(*(int(bound) if bound else None for bound in text.split(":")))
        return ... if text == "..." else int(text)

    try:
        return np.asarray(array[tuple(map(index, re.sub(r"[\s\[\]]", "", at).split(",")))])  # type: ignore[arg-type]
    except IndexError as error:
        raise UsageError(f"at {at}: {error}") from None
    except (ValueError, TypeError):
        raise UsageError(f"{at!r} is no index such as 0,:,-4:") from None
