"""What a step of the watched program did, as each result reports it."""

from pydantic import BaseModel, computed_field


class StepSummary(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    step: int
    rank: int = 0
    phases: tuple[str, ...] = ()  # those of forward, backward and optimizer that ran
    weights_changed: bool = False
    loss: float | None = None  # the sum over the step's backward passes, without the loss scale
    learning_rates: tuple[float, ...] = ()  # the distinct values of the optimizers that ran
    trainer: str | None = None  # the library that runs the training loop
    trainer_step: int | None = None  # the number that the trainer logs for this step
    has_optimizer: bool = False  # whether one was built, even if it did not run
    training_index: int = 0  # the number of earlier steps with a backward pass
    skipped_count: int = 0  # steps that a gradient scaler skipped before the first update, this one included
    has_initial_weights: bool = False  # whether no earlier step changed a weight
    is_automatic: bool = False  # whether the step search chose this step

    @property
    def is_training(self) -> bool:
        return "backward" in self.phases or "optimizer" in self.phases

    @property
    def is_complete_training(self) -> bool:
        return "backward" in self.phases and self.weights_changed

    @computed_field  # type: ignore[prop-decorator]
    @property
    def description(self) -> str:
        """For example `forward, backward, optimizer; weights changed; loss 4.85; learning rate 0.00025`."""
        if not self.is_training:
            return "inference only: a forward pass, with no backward pass and no weight update"
        parts = [", ".join(self.phases), "weights changed" if self.weights_changed else "no weight changed"]
        if self.loss is not None:
            parts.append(f"loss {self.loss:.6g}")
        if self.learning_rates:
            parts.append(f"learning rate {', '.join(f'{rate:.6g}' for rate in self.learning_rates[:4])}")
        if self.trainer:
            parts.append(f"{self.trainer} {self.trainer_step}")
        return "; ".join(parts)


class CheckedStep(StepSummary, frozen=True):
    """A step that one or more checks examined."""

    side: str = "target"
    checks: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def title(self) -> str:
        return f"step {self.step}, rank {self.rank}" + f" of the {self.side}" * (self.side != "target")
