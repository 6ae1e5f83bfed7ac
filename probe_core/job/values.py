"""The kinds of value in a job file, each taken as people write it."""

import os
import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from probe_core.job.expansion import split_command

T = TypeVar("T")
MIN_UNITLESS_BYTES = 1_000_000
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)\s*"


def as_list(value: Any) -> Any:
    """One item needs no brackets."""
    return value if isinstance(value, list | tuple | set) else [value]


def split_names(value: Any) -> list[Any]:
    """Return `"a, b"` and `["a", "b,c"]` as flat lists. A comma inside a wildcard's brackets is no separator."""
    names: list[Any] = []
    for item in as_list(value):
        if isinstance(item, str):
            parts = re.findall(r"(?:\[[^][]*\]|[^,\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}])+", item)
            names += filter(None, map(str.strip, parts))
        else:
            names.append(item)
    return names


def switch(on: Any) -> BeforeValidator:
    """For a key that takes `true` or `false` in place of its value."""
    words = dict.fromkeys(["true", "yes", "on"], on) | dict.fromkeys(["false", "no", "off"])
    return BeforeValidator(lambda value: words.get(str(value).lower(), value))


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value) if isinstance(value, int | float | os.PathLike) else value


def _words(value: Any) -> Any:
    """A command runs without a shell, so what only a shell understands is refused, not passed on as arguments."""
    if not isinstance(value, str):
        return value
    line = re.sub(r"\\\s*\n", " ", value)
    words = split_command(line)
    if words and re.match(r"\w+=", words[0]):
        raise ValueError(f"a command runs without a shell: set {words[0].partition('=')[0]} under `env`")
    for word in words:
        if re.fullmatch(r"&&?|\|\|?|;|<|\d?>>?(&\d)?", word) and word in line.split():
            raise ValueError(f"a command runs without a shell, so {word} means nothing; write: bash -c '...'")
    return words


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
        return value
    if not re.fullmatch(f"(?:{_SPAN})+", value):
        raise ValueError(f"{value!r} is no time such as 90s, 30m or 1h30m")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_SPAN, value))


def _validate_size(value: Any) -> Any:
    """pydantic reads `300` as 300 bytes, and `1,5GB` as 1 byte. An int from Python is a byte count."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([A-Za-z]*)\s*", value)
    if not match:
        raise ValueError(f"{value!r} is not a size such as 500MB or 1.5GiB")
    if not match[2] and 0 < float(match[1]) < MIN_UNITLESS_BYTES:
        raise ValueError(f"{match[1]} has no unit; write {match[1]}GiB, {match[1]}MB or, for bytes, {match[1]}B")
    return value


def _year_first(value: Any) -> Any:
    """01/02/2027 is one day in America and another in Europe; and pydantic would take 20270102 for seconds."""
    if isinstance(value, date):
        return value
    found = re.fullmatch(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?([ T].+)?", str(value).strip())
    if not found:
        raise ValueError(f"write {value!r} with the year first, as in 2027-06-30")
    return f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{found[4] or ''}"


def _device(name: str) -> str:
    if not re.fullmatch(r"cpu|(npu|gpu|cuda)(:\d+)?", name):
        raise ValueError(f"{name!r} is no device such as cpu, npu, npu:0 or gpu:1")
    return name.replace("cuda", "gpu")


Many = Annotated[list[T], BeforeValidator(as_list)]
Text = Annotated[str, BeforeValidator(_text), Field(pattern=r"^[^\x00]*$")]
Words = Annotated[list[Text], BeforeValidator(_words), Field(min_length=1)]
Variable = Annotated[str, Field(pattern=r"^[^=\x00]+$")]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=365 * 86400)]
Size = Annotated[ByteSize, BeforeValidator(_validate_size)]
Day = Annotated[date, BeforeValidator(_year_first)]
Moment = Annotated[datetime, BeforeValidator(_year_first)]
Device = Annotated[str, AfterValidator(_device)]
