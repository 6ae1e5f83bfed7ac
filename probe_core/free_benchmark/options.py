"""What the free benchmark is asked to do."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from probe_core.capture.selection import Filter

Perturbation = Literal["improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"]
Remedy = Literal["float32", "cpu", "float64"]  # how a call runs once it is fixed; float64 is on the CPU too
_REMEDIES: dict[Perturbation, Remedy] = {"improve_precision": "float32", "to_cpu": "cpu"}


def _names(value: Any) -> Any:
    """`"a,b"` and `["a", "b,a"]` as `["a", "b"]`."""
    items = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(name.strip() for item in items for name in str(item).split(",")))


class FreeBenchmarkOptions(Filter):
    perturbations: Annotated[list[Perturbation], BeforeValidator(_names)] = Field(
        ["improve_precision", "no_change"], min_length=1, description="How each call is run again."
    )
    handler: Literal["check", "fix"] = Field(
        "check", description="Leave the training as it is, or continue with the float32 or CPU result."
    )
    repeatable_ops: list[str] = Field(
        [], description="Custom operators that have no hidden state, and so may run again; * and ? are wildcards."
    )

    @property
    def remedy(self) -> Remedy | None:
        """What the handler `fix` continues with: the first perturbation that gives a better result."""
        return next((_REMEDIES[name] for name in self.perturbations if name in _REMEDIES), None)

    @model_validator(mode="after")
    def _fix_has_a_remedy(self) -> "FreeBenchmarkOptions":
        if self.handler == "fix" and not self.remedy:
            raise ValueError("the handler fix needs the perturbation improve_precision or to_cpu")
        return self
