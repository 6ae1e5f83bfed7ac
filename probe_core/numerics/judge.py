"""Is a kernel's result as close to the exact one as a correct kernel's would be?

Three tests share one pass: the norm of the error, the worst element, and the scale (a result that is too large or
too small throughout). Each allows for the stock kernel's own error, with the output's rounding as the floor. A
result that fails is tried again with an allowance for the call's conditioning: a correct kernel may err as much as
rounding its inputs once more would.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from probe_core.numerics.dtypes import Array
from probe_core.numerics.lanes import bits, from_bits, fused, lanes, wide

ROUNDING_RMS = 0.43  # rounding to nearest leaves this relative error on average, in units of half an epsilon

NONFINITE_MISMATCH = "wrongly NaN, Inf or finite"


class Margins(NamedTuple):
    """How many times the expected error a correct kernel may show."""

    norm: float
    element: float
    scale: float  # in epsilons
    conditioning: float


# Kernels for 16 bits or fewer work in float32 and round a few times, so they sit close to the floor. Kernels for
# float32 work in their own precision: the order of sums and fast exponentials cost them several bits.
NARROW = Margins(norm=3.5, element=8.0, scale=1.25, conditioning=2.0)
WIDE = Margins(norm=16.0, element=64.0, scale=32.0, conditioning=8.0)


class Precision(NamedTuple):
    """What a result may be expected to hold."""

    epsilon: float
    smallest: float  # errors below this are underflow
    largest: float
    terms: float = 1.0  # summed into each element

    @property
    def margins(self) -> Margins:
        if self.epsilon > 2.0**-16:
            return NARROW
        return WIDE._replace(conditioning=max(WIDE.conditioning, math.sqrt(self.terms)))  # a plain running sum's error


class Judgement(NamedTuple):
    score: float  # the worst test's error over its limit: above 1 fails
    why: str = ""


class Distance(NamedTuple):
    """From the exact result, over the elements that are finite on both sides."""

    elements: float
    squares: float
    along: float  # the error's product with the exact result
    exact_squares: float
    exact_fourths: float
    stray: float  # elements that are non-finite where the exact result is not, or the other way round
    excess: float  # the largest error beyond an element's own rounding


@fused
def _distance(actual: Array, exact: Array, slack: float, largest: float) -> tuple[float, ...]:
    squares = along = exact_squares = fourths = 0.0
    count = stray = excess = 0
    for i in range(actual.size):
        a, e = wide(actual[i]), wide(exact[i])
        finite = (abs(a) < np.inf) & (abs(e) < np.inf)
        overflows = (abs(a) == np.inf) & (abs(e) > 0.99 * largest) & (a * e > 0)
        stray += (not finite) & (a != e) & ((a == a) | (e == e)) & (not overflows)
        error = a - e if finite else 0.0
        beyond = abs(error) - slack * (abs(e) if finite else 0.0)
        excess = max(excess, bits(beyond))
        counted = finite & (abs(e) < largest / 4)  # a mask's fill value would drown every other element
        error, e = (error if counted else 0.0), (e if counted else 0.0)
        count += counted
        squares += error * error
        along += error * e
        exact_squares += e * e
        fourths += (e * e) * (e * e)
    return float(count), squares, along, exact_squares, fourths, float(stray), from_bits(excess)


def distance(actual: Array, exact: Array, slack: float, largest: float) -> Distance:
    parts = (_distance(a, e, slack, largest) for a, e in lanes(actual, exact))
    *sums, excesses = zip(*parts, strict=True)
    return Distance._make([*map(sum, sums), max(excesses)])


def judge(
    actual: Array,
    exact: Array,
    stock: Array,
    precision: Precision,
    nudged: Callable[[], Iterable[Array]] = tuple,
    finite_inputs: bool = True,
) -> Judgement:
    """Of real arrays of one shape. `nudged` gives exact results for inputs that were moved by their rounding error.

    Kernels spread a NaN or Inf that they are given in different ways; without `finite_inputs` that is not judged.
    """
    unit, margins = precision.epsilon / 2, precision.margins
    found = distance(actual, exact, margins.element * unit, precision.largest)
    if found.stray and finite_inputs and (strays := _strays(actual, exact, stock, precision.largest)):
        return Judgement(math.inf, strays)
    usual = distance(stock, exact, unit, precision.largest)
    count, energy = max(found.elements, 1), found.exact_squares
    floor = (ROUNDING_RMS + count**-0.5) * unit * math.sqrt(energy) + precision.smallest * math.sqrt(count)
    expected = max(math.sqrt(usual.squares), floor)
    limits = [
        margins.norm * expected,
        margins.element * max(usual.excess, unit * math.sqrt(energy / count), precision.smallest),
        margins.scale * precision.epsilon * energy + margins.norm * abs(usual.along)
        + precision.smallest * math.sqrt(count * energy)
        + 4 * math.sqrt(found.squares * found.exact_fourths / energy if energy else 0),  # what chance alone gives
    ]  # fmt: skip
    errors = [math.sqrt(found.squares), found.excess, abs(found.along)]
    if any(error > limit for error, limit in zip(errors, limits, strict=True)):
        for result in nudged():
            moved = distance(result, exact, 0.0, precision.largest)
            effects = [math.sqrt(moved.squares), moved.excess, abs(moved.along)]
            limits = [max(limit, margins.conditioning * effect) for limit, effect in zip(limits, effects, strict=True)]
    scores = [error / limit if error else 0.0 for error, limit in zip(errors, limits, strict=True)]
    if max(scores) <= 1:
        return Judgement(max(scores))
    if scores[2] > 1 and found.along**2 > 0.5 * found.squares * energy:
        why = f"is {1 + found.along / energy:.6g} times the exact result, where rounding explains {unit:.1g}"
    elif few := _few_wrong(actual, exact, margins.element * unit, limits[1], scores[0] <= 1):
        why = few
    else:
        size = f"{errors[0] / math.sqrt(energy):.2g} of its norm" if energy else f"{errors[0]:.2g}"
        why = f"is off by {size}, {errors[0] / expected:,.0f} times a correct kernel's error"
    return Judgement(max(scores), why)


def _first(where: Array, actual: Array, exact: Array) -> str:
    index = np.unravel_index(np.argmax(where), where.shape)
    return f"{float(actual[index]):.6g} at {[int(i) for i in index]} should be {float(exact[index]):.6g}"


def _strays(actual: Array, exact: Array, stock: Array, largest: float) -> str | None:
    """Elements whose being NaN, Inf or finite agrees with neither reference."""

    def classes(array: Array) -> Array:
        array = array.astype(np.float64)
        return np.where(np.isnan(array), 2, np.where(np.abs(array) > 0.99 * largest, np.sign(array), 0))

    own = classes(actual)
    wrong = (own != classes(exact)) & (own != classes(stock))
    if not wrong.any():
        return None
    return f"has {wrong.sum():,} of {wrong.size:,} values {NONFINITE_MISMATCH}: {_first(wrong, actual, exact)}"


def _few_wrong(actual: Array, exact: Array, slack: float, limit: float, anyway: bool) -> str | None:
    """Point at the worst element, if the error lies in a small part of the tensor."""
    with np.errstate(invalid="ignore"):
        beyond = np.nan_to_num(np.abs(actual.astype(np.float64) - exact) - slack * np.abs(exact), posinf=0)
    wrong = int((beyond > limit).sum())
    if not wrong or (wrong > beyond.size / 10 and not anyway):
        return None
    return f"has {wrong:,} of {beyond.size:,} values wrong: {_first(beyond, actual, exact)}"


def judge_exact(actual: Array, *references: Array) -> Judgement:
    """Integers, truth values and copies: each element must equal that of one of the references."""
    wrong = np.logical_and.reduce([(actual != other) & ((actual == actual) | (other == other)) for other in references])
    if not np.any(wrong):
        return Judgement(0.0)
    index = np.unravel_index(np.argmax(wrong), actual.shape)
    first = f"{actual[index]} at {[int(i) for i in index]} should be {references[0][index]}"
    return Judgement(math.inf, f"has {np.sum(wrong):,} of {actual.size:,} values wrong: {first}")
