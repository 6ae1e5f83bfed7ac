"""Expands `$NAME`, `${NAME}`, `${NAME:-default}` and `~` in a job's `command` and `env`."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = (
    rf"\\(?P<literal>[$~])|(?P<substitution>\$\()|\$(?P<name>{_NAME})"
    rf"|\$\{{(?P<braced_name>{_NAME})(?::-(?P<default>[^{{}}]*))?\}}"
)
# `~name` without a slash stays literal: it is Hydra's syntax for deleting a key.
_ARGUMENT_REFERENCE = re.compile(rf"{_REFERENCE}|(?<![^=])(?P<home>~(?:[\w.-]*(?=/)|$))")
_VALUE_REFERENCE = re.compile(rf"{_REFERENCE}|(?<![^=:])(?P<home>~(?:[\w.-]*(?=/)|(?=:|$)))")
_INTERPRETER_CALL = re.compile(r"(^|[ /])((ba|da|a|k|z)?sh|python[\d.]*)( [-+]\S+| pipefail| errexit)* -[a-z]*c$")
_MAX_INTERPRETER_ARGUMENTS = 8
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)


def split_command(line: str) -> list[str]:
    """Split `line` as a shell does. A `$` or `~` that is escaped or in single quotes gets a backslash."""

    def escape_literal(match: re.Match[str]) -> str:
        if match[0] in (r"\$", r"\~"):
            return f"'{match[0]}'"
        return re.sub(r"[$~]", r"\\\g<0>", match[0]) if match[0].startswith("'") else match[0]

    arguments, escaped = shlex.split(line), shlex.split(_QUOTED.sub(escape_literal, line))
    return [arguments[index] if _is_inline_script(arguments, index) else text for index, text in enumerate(escaped)]


def expand_command(
    arguments: Sequence[str], env: Mapping[str, str], working_directory: str
) -> tuple[list[str], dict[str, str]]:
    """Return `arguments` and `env` expanded. An entry of `env` sees the entries before it; `arguments` see them all.

    Raises ValueError for a command substitution, and for an upper-case variable that is not set.
    """
    variables = {**os.environ, "PWD": working_directory}
    for name, value in env.items():
        if name not in variables:  # `PYTHONPATH: $PYTHONPATH:/x` must not add an empty entry, which means "."
            own_reference = rf"(?<!\\)\$(?:{re.escape(name)}\b|\{{{re.escape(name)}\}})"
            value = re.sub(rf"{own_reference}:|:?{own_reference}", "", value)
        variables[name] = _expand_text(value, _VALUE_REFERENCE, variables, f"env.{name}")
    expanded = [
        text if _is_inline_script(arguments, index) else _expand_text(text, _ARGUMENT_REFERENCE, variables, "command")
        for index, text in enumerate(arguments)
    ]
    return expanded, {name: variables[name] for name in env}


def _is_inline_script(arguments: Sequence[str], index: int) -> bool:
    """Whether `arguments[index]` is the code of `bash -c` or `python -c`, in which `$` belongs to the interpreter."""
    return bool(_INTERPRETER_CALL.search(" ".join(arguments[max(0, index - _MAX_INTERPRETER_ARGUMENTS) : index])))


def _expand_text(text: str, pattern: re.Pattern[str], variables: Mapping[str, str], key: str) -> str:
    def expand_reference(match: re.Match[str]) -> str:
        if match["literal"]:
            return match["literal"]
        if match["home"]:
            return os.path.expanduser(match["home"])
        if match["substitution"]:
            raise ValueError(f"{key} has $(...), which needs a shell; write the command as bash -c '...'")
        name = match["name"] or match["braced_name"]
        if match["default"] is not None:
            return variables.get(name) or _expand_text(match["default"], pattern, variables, key)
        if name not in variables and name.isupper():
            raise ValueError(f"{key} uses ${name}, which is not set; set it, or write \\$ for a literal dollar sign")
        return variables.get(name, match[0])  # `${seed}` is an interpolation for Hydra or torchrun

    return pattern.sub(expand_reference, text)
