"""What a user can set for the dynamic-shape search. Light to import."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

BackendName = Literal["export", "compile", "mindspore", "paddle"]


class ShapeOptions(BaseModel, extra="forbid", allow_inf_nan=False):
    backend: BackendName | None = Field(
        None, description="The default follows the subject: export for PyTorch, else mindspore or paddle."
    )
    compiler: str | None = Field(None, description="For `compile`: inductor (the default), npu, or any other name.")
    modules: list[str] = Field([], description="Only these modules and what they contain; * and ? are wildcards.")
    exhaustive: bool = Field(False, description="Try every set of dimensions, the largest first.")
    time_budget: PositiveFloat = Field(120, description="Seconds for the search. What is left out is listed.")
    trial_limit: PositiveFloat = Field(120, le=1e6, description="Seconds for one compile, or one run at one shape.")
    workers: PositiveInt | None = Field(
        None, description="In a job: how many tasks share the subjects. The default is one for each two cores, up to 4."
    )

    @model_validator(mode="after")
    def _compiler_means_compile(self) -> "ShapeOptions":
        if self.compiler and self.backend not in (None, "compile"):
            raise ValueError(f"compiler is a setting of the back end compile, not of {self.backend}")
        if self.compiler:
            self.backend = "compile"
        return self
