"""Reads a YAML file that a person wrote into a pydantic model. Each mistake gets its file and line."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from probe_core.errors import UsageError
from probe_core.settings import Location, Model, format_errors, shorten_message

MAX_BYTES = 64 << 20
MAX_VALUES = 1_000_000  # with aliases expanded
MAX_DEPTH = 32
_LIMIT_MESSAGE = f"more than {MAX_VALUES:,} values, or nested more than {MAX_DEPTH} deep"
_START_TOKENS = {
    yaml.BlockMappingStartToken,
    yaml.BlockSequenceStartToken,
    yaml.FlowMappingStartToken,
    yaml.FlowSequenceStartToken,
}
_END_TOKENS = {yaml.BlockEndToken, yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken}
_ENTRY_TOKENS = {yaml.BlockEntryToken, yaml.FlowEntryToken}
_HINTS = {
    r"(?m)^```": "leave out the lines with ```, which belong to Markdown",
    r"(?m)^ *\t": "indent with spaces, not tabs",
    r"(?m)^[ \w-]*\N{FULLWIDTH COLON}": "write a plain colon and a space after a key, not a full-width colon",
    r"(?m)^[ \w:-]*[\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}]": "use plain spaces, not no-break or full-width ones",
}


def read_yaml(model: type[Model], file: Path, defaults: dict[str, Any] | None = None) -> Model:
    """Values reach the model as the text that was typed: `no` is not False, and `1.10` is not 1.1."""
    text = _text(file)
    try:
        _validate_tokens(file, text)
        document = _Document(file, yaml.compose(text, yaml.CSafeLoader))
        fields = document.fields
        return model.model_validate(defaults | fields if defaults and isinstance(fields, dict) else fields)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        if "flow" in (error.context or "") and "${" in text:
            error.problem = f"{error.problem}; inside {{ }} or [ ], put a value that has ${{NAME}} in quotes"
        messages = [f"{file}:{mark.line + 1 if mark else 1}: {', '.join(filter(None, [error.context, error.problem]))}"]
    except yaml.YAMLError as error:
        messages = [f"{file}: {str(error).splitlines()[0]}"]
    except ValidationError as error:
        messages = [format_errors(model, error, lambda location: f"{file}:{document.line(location)}: ")]
    for pattern, hint in _HINTS.items():
        if found := re.search(pattern, text):
            messages.insert(0, f"{file}:{len(text[: found.end()].splitlines())}: {hint}")
    raise UsageError("\n".join(messages))


def _validate_tokens(file: Path, text: str) -> None:
    """Enforce the limits before composing, which recurses and keeps every node in memory.

    Also refuse `{X: 0,1}`, which YAML reads as `{X: 0, 1: null}`; only the tokens show that `1` has no colon.
    """
    collections: list[type[yaml.Token]] = []
    value_count, previous_kind = 0, yaml.Token
    for token in yaml.scan(text, yaml.CSafeLoader):
        kind, problem = type(token), None
        parent = collections[-1] if collections else None
        if kind in _START_TOKENS:
            collections.append(kind)
        elif kind in _END_TOKENS:
            del collections[-1:]
        elif kind in _ENTRY_TOKENS or (kind is yaml.KeyToken and parent is yaml.BlockMappingStartToken):
            value_count += 1
        elif (parent, previous_kind, kind) == (yaml.FlowMappingStartToken, yaml.FlowEntryToken, yaml.ScalarToken):
            problem = (
                "inside { }, a comma ends the value, and what follows it here is not `key: value`; "
                'put a value that has commas in quotes, as in {X: "0,1,2,3"}'
            )
        if len(collections) > MAX_DEPTH or value_count > MAX_VALUES:
            problem = _LIMIT_MESSAGE
        if problem and token.start_mark:
            raise UsageError(f"{file}:{token.start_mark.line + 1}: {problem}")
        previous_kind = kind


def _text(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{file} is larger than {MAX_BYTES >> 20} MiB")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise UsageError(f"{file}:{line}: this is not UTF-8 text; save the file with the encoding UTF-8") from None


class _Document:
    """Plain values, and the line of each."""

    def __init__(self, file: Path, root: yaml.Node | None) -> None:
        if root is None:
            raise UsageError(f"{file} is empty")
        self._file, self._count = file, 0
        self._lines: dict[Location, int] = {(): root.start_mark.line + 1}
        self.fields = self._value(root, ())

    def line(self, location: Location) -> int:
        return self._lines.get(location) or self.line(location[:-1])

    def _refuse(self, node: yaml.Node, message: str) -> UsageError:
        return UsageError(f"{self._file}:{node.start_mark.line + 1}: {shorten_message(message)}")

    def _value(self, node: yaml.Node, location: Location) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or len(location) > MAX_DEPTH:
            raise self._refuse(node, _LIMIT_MESSAGE)
        self._lines.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refuse(key, "a key must be plain text; put a value that starts with { or [ in quotes")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._refuse(key, "<< takes a mapping")
                    merged = self._value(source, (*location, "<<")) | merged
            elif key.value in own:
                raise self._refuse(
                    key, f"{key.value} is given twice, first on line {self.line((*location, key.value))}"
                )
            else:
                self._lines[(*location, key.value)] = key.start_mark.line + 1
                own[key.value] = self._value(value, (*location, key.value))
        return merged | own
