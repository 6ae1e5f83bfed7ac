"""Traces a NaN or an Inf back to the call that made it. Statistics are enough for that."""

from probe_core.findings import Cause, Outcome
from probe_core.store.reader import Step
from probe_core.store.records import COMPUTING, Call, Tensor


def _nans(tensor: Tensor) -> int:
    return tensor.value.statistics.nan if tensor.value and tensor.value.statistics else 0


def _infs(tensor: Tensor) -> int:
    found = tensor.value and tensor.value.statistics
    return found.posinf + found.neginf if found else 0


def count_nonfinite(tensor: Tensor) -> tuple[int, int]:
    """Return the numbers of NaN and of Inf elements; both are 0 for a tensor without statistics."""
    return _nans(tensor), _infs(tensor)


def _is_tainted(tensor: Tensor) -> bool:
    return bool(_nans(tensor) or _infs(tensor))


def _harm(step: Step) -> Tensor | None:
    """The first non-finite value that nothing absorbs: a gradient, a weight, a loss, or a result that is never used.

    A mask's -inf is none of these, since the softmax after it is finite again.
    """
    readers = (call for call in step.calls if call.kind in (*COMPUTING, "collective"))
    used = {tensor.origin for call in readers for tensor in call.inputs if tensor.value}
    depth, traced = 0, step.manifest.traced
    for call in step.calls:
        depth += (call.kind == "module_input") - (call.kind == "module_output")
        for tensor in filter(_is_tainted, call.results):
            deliberate = not _nans(tensor) and _is_deliberate(step, tensor)
            if (
                (call.kind in ("gradient", "update") and tensor.role == "parameter")
                or (call.kind == "module_output" and depth == 0 and not deliberate)
                or (call.kind in COMPUTING and not deliberate and (tensor.row not in used if traced else _nans(tensor)))
                or (call.kind == "saved" and not deliberate)
            ):
                return tensor
    return None


def _is_deliberate(step: Step, tensor: Tensor) -> bool:
    """An Inf that the program wrote or brought along itself, or a -inf such as that of log(0) or a sum of masks."""
    call, source = _maker(step, tensor)
    only_negative = not (tensor.value and tensor.value.statistics and tensor.value.statistics.posinf)
    return call is None or 'inf"}' in call.args or (only_negative and source.layout.size > 1)


def _maker(step: Step, tensor: Tensor) -> tuple[Call | None, Tensor]:
    """The call whose inputs did not yet hold what this tensor holds, and its result; None if it came from outside."""
    while True:
        call = step.calls[tensor.call]
        if tensor.role == "input" or call.kind not in (*COMPUTING, "collective"):
            earlier = _earlier(step, tensor)
            if earlier is None:
                return None, tensor
            tensor = earlier
            continue
        inputs = [t for t in call.inputs if _nans(t)] if _nans(tensor) else []
        # Inf - Inf makes a NaN, but the overflow came first. A mask's -inf is a proper input.
        overflows = [t for t in call.inputs if _infs(t) and not (_nans(tensor) and _is_deliberate(step, t))]
        if call.kind == "collective" or not inputs + overflows:
            return call, tensor
        tensor = (inputs + overflows)[0]


def _earlier(step: Step, tensor: Tensor) -> Tensor | None:
    """The result that a tensor was read from. Where that was not traced: the first result with such values."""
    if step.manifest.traced:
        return None if tensor.origin is None else step.tensors[tensor.origin]
    test = _nans if _nans(tensor) else _infs
    results = (t for call in step.calls[: tensor.call] if call.kind in COMPUTING for t in call.results)
    return next(filter(test, results), None)


def trace_nonfinite(step: Step, outcome: Outcome) -> None:
    """Add the step's first harmful NaN or Inf to an outcome."""
    harmed = _harm(step)
    if harmed is None:
        return
    maker, tensor = _maker(step, harmed)
    call, where = maker or step.calls[tensor.call], step.calls[harmed.call]
    counts = [f"{count:,} {name}" for name, count in (("NaN", _nans(tensor)), ("Inf", _infs(tensor))) if count]
    what = f"{' and '.join(counts)} among the {tensor.layout.size:,} values of its {tensor.role} {tensor.slot}"
    if maker is None:
        why = f"It has {what}, which no recorded call made: they were there before the step, or came with its data."
    elif maker.kind == "collective":
        why = "It brought a NaN or Inf from another rank."
    else:
        why = f"It made {what} from finite inputs" + ("." if where is maker else f", and they reach {_name(where)}.")
    overflowed = call.phase != "forward" and not _nans(tensor) if maker else False
    if step.manifest.loss_scaled and overflowed:
        outcome.notes.append(
            f"Step {step.manifest.step} overflowed under its gradient scaler, which is the scaler's to handle. "
            f"The first Inf came from {call.op} in {call.module or 'the root module'}."
        )
        return
    cause: Cause = "received" if maker is None or maker.kind == "collective" else "nonfinite"
    finding = step.finding(call, cause, why, op=maker.op if maker else None)
    outcome.findings.append(finding.model_copy(update={"has_nonfinite_values": True}))


def _name(call: Call) -> str:
    kinds = {"gradient": "the gradients", "update": "the weights", "module_output": "the output", "saved": call.op}
    return f"{kinds.get(call.kind, call.op)} of {call.module or 'the model'}"
