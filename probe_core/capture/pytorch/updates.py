"""Reports PyTorch's backward passes, optimizer steps and gradient scalers to a session."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from probe_core.capture.pytorch import tensors
from probe_core.capture.pytorch.sites import Sites
from probe_core.capture.pytorch.threads import TrainingThread
from probe_core.capture.session import Session

MAX_EVAL_CALLS = 16  # with more calls in eval mode before a backward pass, a step search stops watching the step


def _get_parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _get_learning_rates(optimizer: torch.optim.Optimizer) -> list[float]:
    rates = (group.get("lr") for group in optimizer.param_groups)
    return [float(rate) for rate in rates if isinstance(rate, Real | torch.Tensor)]


class UpdateEvents:
    def __init__(self, session: Session, thread: TrainingThread) -> None:
        self._session, self._thread = session, thread
        self._trained_parameters: set[int] = set()  # the ids of those that an optimizer was built with
        self._called_models: dict[int, torch.nn.Module] = {}  # the outermost modules of this step, by id
        self._eval_call_counts: Counter[int] = Counter()  # their calls in eval mode
        self.loss_scale: float | None = None

    def begin_model_call(self, model: torch.nn.Module) -> None:
        """An outermost module with weights is called. An evaluation with gradients ends when it enters train mode."""
        if model.training and self._eval_call_counts.pop(id(model), 0):
            self._session.restart_candidate()
        elif not model.training:
            self._eval_call_counts[id(model)] += 1
        self._session.begin_model_call(lambda: self._is_evaluation(model))
        self._called_models[id(model)] = model

    def reset_step(self) -> None:
        self._called_models, self._eval_call_counts = {}, Counter()

    def _is_evaluation(self, model: torch.nn.Module) -> bool:
        """A frozen teacher or encoder also runs without gradients, and is a part of the training step."""
        if self._session.steps.differentiated:
            return max(self._eval_call_counts.values(), default=0) > MAX_EVAL_CALLS
        if torch.is_grad_enabled():
            return False
        is_trained = any(id(parameter) in self._trained_parameters for parameter in model.parameters())
        return not self._session.steps.has_optimizer or (is_trained and not model.training)

    def begin_backward(self, outputs: Sequence[Any], accumulates_gradients: bool) -> None:
        session = self._session
        if session.step < 0 or not self._thread.runs_program() or torch._C._current_autograd_node() is not None:
            return
        self._thread.require_current("the backward pass")
        session.steps.differentiated = True
        session.activity.phases.add("backward")
        with session.adapter.unwatched():
            if not session.steps.has_optimizer and session.measures_weights:  # the program updates them itself
                session.activity.record_weights(p for model in self._called_models.values() for p in model.parameters())
            if session.watchers and accumulates_gradients:
                session.activity.record_trainer_step()
                scale = self.loss_scale if session.steps.loss_scaled else None
                for output in outputs:
                    if isinstance(output, torch.Tensor) and math.prod(tensors.layout(output).shape) == 1:
                        session.activity.record_loss(output, scale or 1.0)

    def register_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if self._thread.runs_program():
            self._trained_parameters |= set(map(id, _get_parameters(optimizer)))
            self._session.steps.optimizer_built(optimizer)

    def begin_update(self, optimizer: torch.optim.Optimizer, sites: Sites, is_intercepting: bool) -> None:
        if self._thread.runs_program():
            self._thread.require_current("the optimizer")
            sites.optimizing += 1
            for parameter in _get_parameters(optimizer) if is_intercepting else ():
                related = [parameter, parameter.grad, *optimizer.state.get(parameter, {}).values()]
                keys = (key for t in related if isinstance(t, torch.Tensor) for key in tensors.get_tensor_ids(t))
                sites.owners |= dict.fromkeys(keys, sites.owners.get(id(parameter), ""))
            if self._session.measures_weights:
                with self._session.adapter.unwatched():
                    has_zero_rate = 0 in _get_learning_rates(optimizer)
                    self._session.activity.record_weights(_get_parameters(optimizer), has_zero_rate)

    def end_update(self, optimizer: torch.optim.Optimizer, sites: Sites) -> None:
        if self._thread.runs_program():
            sites.optimizing = max(sites.optimizing - 1, 0)
            self._session.call_guarded(self._record_update, optimizer, not sites.optimizing)
            self._session.steps.optimizer_stepped(optimizer, outermost=not sites.optimizing)

    def _record_update(self, optimizer: torch.optim.Optimizer, is_outermost: bool) -> None:
        session = self._session
        session.activity.phases.add("optimizer")
        if session.measures_weights:
            with session.adapter.unwatched():
                session.activity.learning_rates += _get_learning_rates(optimizer)
                session.activity.check_weights()
        if session.watching and is_outermost:
            session.tell("updated", session.adapter.site()._replace(phase="optimizer"))

    def record_loss_scale(self, scaler: torch.amp.GradScaler) -> None:
        self._session.steps.loss_scaled |= scaler.is_enabled()
        if self._session.measures_weights and scaler.is_enabled():
            with self._session.adapter.unwatched():
                self.loss_scale = scaler.get_scale()

    def end_scaled_step(self, scaler: torch.amp.GradScaler) -> None:
        """A fused optimizer also runs in a skipped step, so the reduced scale is the evidence of an overflow."""
        if self._session.measures_weights and self._session.steps.loss_scaled and self.loss_scale:
            with self._session.adapter.unwatched():
                self._session.activity.is_skipped |= scaler.get_scale() < self.loss_scale
        self._session.steps.scaler_updated()
