"""Reads what users write: options, and YAML files. A mistake gets its place and the nearest right spelling."""

import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from probe_core.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]
MAX_NUMBERS = 1_000_000
MAX_REPORTED_ERRORS = 10
MAX_MESSAGE_LENGTH = 600


def numbers(value: Any) -> Any:
    """`3`, `"0,2,4-6"` and `[0, "4-6"]` as a sorted list."""
    items = dict.fromkeys(map(str, value if isinstance(value, list | tuple | range | set) else [value]))
    parts = dict.fromkeys(part for item in items for part in re.split("[,\N{FULLWIDTH COMMA}]", item))
    result: list[int] = []
    for first, last in sorted(map(number_range, parts)):
        start = max(first, result[-1] + 1) if result else first  # overlapping ranges are expanded once
        if len(result) + last - start >= MAX_NUMBERS:
            raise ValueError(f"more than {MAX_NUMBERS:,} numbers")
        result += range(start, last + 1)
    return result


def number_range(value: Any) -> tuple[int, int]:
    text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ValueError(f"{text!r} is neither a number from 0 up nor a range such as 4-6")
    return int(match[1]), int(match[2] or match[1])


def validate(model: type[Model], fields: Any, file: Path | None = None) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        prefix = f"{file}: " if file else ""
        raise UsageError(format_errors(model, error, lambda _: prefix)) from None


def format_errors(model: type[BaseModel], error: ValidationError, get_prefix: Callable[[Location], str]) -> str:
    """Return one line for each of the first errors, each starting with `get_prefix(location)`."""
    errors = error.errors(include_url=False, include_context=False, include_input=False)
    errors.sort(key=lambda details: details["type"] == "missing")  # a misspelt key explains those, so it comes first
    lines = [
        get_prefix(details["loc"]) + shorten_message(_format_error(model, details))
        for details in errors[:MAX_REPORTED_ERRORS]
    ]
    if len(errors) > len(lines):
        lines.append(f"and {len(errors) - len(lines):,} more errors")
    return "\n".join(lines)


def shorten_message(message: str) -> str:
    """Omit the middle of a message that quotes a long key or value."""
    half = MAX_MESSAGE_LENGTH // 2
    return message if len(message) <= MAX_MESSAGE_LENGTH else f"{message[:half]} ... {message[-half:]}"


def _format_error(model: type[BaseModel], details: Any) -> str:
    location = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        known = _keys(model, details["loc"][:-1])
        nearest = difflib.get_close_matches(str(details["loc"][-1])[:MAX_MESSAGE_LENGTH], known, 1, 0.5)
        return f"{location}: unknown key; " + (f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(known)}")
    message = details["msg"].removeprefix("Value error, ")
    return f"{location}: {message}" if location else str(message)


def _keys(model: type[BaseModel], place: tuple[Any, ...]) -> list[str]:
    """The keys that are allowed at a place."""
    for key in ("root", *place):  # where a RootModel keeps its content
        if key in model.model_fields:
            annotation = model.model_fields[key].annotation
            inner = (a for a in (annotation, *get_args(annotation)) if isinstance(a, type) and not get_args(a))
            model = next((a for a in inner if issubclass(a, BaseModel)), model)
    return list(model.model_fields)
