"""Finds misspelt fields in a prototxt. The parser skips unknown fields, since our schema is a part of mlu-ops'."""

import difflib
import re
from typing import Any

from probe_core.cases.case import NotRunnable

# The messages whose fields are all known, each with the fields of mlu-ops' schema that we do not read.
_IGNORED_FIELDS = {
    "Tensor": "mlu_dtype onchip_dtype position scale offset threshold_use pointer_mode is_cpu_scalar index",
    "RandomData": "convert_dtype true_number begin_index end_index dim_shape negative_ratio sorted_status gauss_comp "
    "nan_ratio inf_ratio neg_inf_ratio step",
    "TestParam": "latency efficiency",
    "Shape": "",
    "Thresholds": "",
}
_MIN_TYPO_SIMILARITY = 0.82  # `sqrt_param` and `test_param`, both valid, have 0.8
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\b(?P<field>\w+)(?=\s*[:{<])|(?P<bracket>[{}<>])""")


class InvalidFieldError(NotRunnable):
    """A case that would run with another dtype, other values or other thresholds than its author meant."""


def validate_field_names(text: str, root_descriptor: Any) -> None:
    """Raise InvalidFieldError for the first field in `text`, which has been parsed, that is probably misspelt."""
    descriptor, field_name = root_descriptor, ""  # `descriptor` is None inside a skipped message
    parents: list[tuple[Any, str]] = []
    for token in _TOKEN.finditer(text):
        if token["field"]:
            field_name = token["field"]
            if (
                descriptor
                and field_name not in descriptor.fields_by_name
                and (hint := _get_hint(descriptor, field_name))
            ):
                line = text.count("\n", 0, token.start()) + 1
                raise InvalidFieldError(f"line {line}: {descriptor.name} has no field {field_name}; {hint}")
        elif token["bracket"] in ("{", "<"):
            parents.append((descriptor, field_name))
            field = descriptor and descriptor.fields_by_name.get(field_name)
            descriptor = field and field.message_type
        elif token["bracket"] and parents:
            descriptor, field_name = parents.pop()


def _get_hint(descriptor: Any, field_name: str) -> str | None:
    """Return advice on the unknown `field_name`, or None if it may be a valid field that we do not read."""
    ignored = _IGNORED_FIELDS.get(descriptor.name)
    if ignored and field_name in ignored.split():
        return None
    if matches := difflib.get_close_matches(field_name.lower(), descriptor.fields_by_name, 1, _MIN_TYPO_SIMILARITY):
        return f"did you mean {matches[0]}?"
    return None if ignored is None else "correct or remove it"
