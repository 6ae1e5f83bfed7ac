"""Merges the findings of all checks into culprits: causes only, one for each fault, the earliest first."""

import re
from collections.abc import Sequence

from probe_core.findings import Finding, Outcome, Verdict
from probe_core.report.result import CheckSummary, Culprit, Result
from probe_core.step_summary import CheckedStep

Found = tuple[str, Finding]  # with the check that found it
_CAUSES_BEFORE_EFFECTS = {"kernel": 0, "received": 2}


def _precedence(check: str) -> tuple[bool, str]:
    """Replay has the exact result to measure against, so its words are the ones shown."""
    return check != "replay", check


def _moment(finding: Finding) -> tuple[bool, int, int, int]:
    """Sizes that the training never used come after all that it did."""
    return finding.cause == "shape", finding.step, finding.position, finding.rank


def fault(finding: Finding | Culprit) -> tuple[object, ...]:
    """Equal for all calls of one fault."""
    if finding.cause == "argument" and finding.phase == "optimizer":
        return finding.cause, finding.phase  # one learning rate shows in several operators
    if finding.cause in ("kernel", "argument", "nonfinite"):
        return finding.cause, finding.op
    if finding.cause in ("program", "shape"):
        return finding.cause, finding.op, re.sub(r"\d+", "#", finding.module)  # the same code in each layer
    return (finding.cause,)


def explains(cause: Finding, effect: Finding) -> bool:
    """Whether a finding that names no faulty kernel is only another view of `cause`, or follows from it."""
    if effect.cause == "received":
        return cause.cause not in ("received", "shape") and cause.step <= effect.step
    if effect.cause == "nonfinite":
        return cause.cause in ("kernel", "nonfinite") and _moment(cause)[:3] <= _moment(effect)[:3]
    inside = not effect.module or f"{cause.module}.".startswith(f"{effect.module}.")
    return effect.cause == "program" and cause.cause == "kernel" and inside and cause.phase == effect.phase


def culprits(outcomes: Sequence[Outcome]) -> list[Culprit]:
    found = [(outcome.check, finding) for outcome in outcomes for finding in outcome.findings]
    found.sort(key=lambda pair: (_moment(pair[1]), _precedence(pair[0])))
    faults: dict[object, list[Found]] = {}
    for pair in found:
        faults.setdefault(fault(pair[1]), []).append(pair)
    causes: list[list[Found]] = []
    for calls in sorted(faults.values(), key=lambda calls: _CAUSES_BEFORE_EFFECTS.get(calls[0][1].cause, 1)):
        effect = calls[0][1]
        cause = next((other for other in causes if any(explains(finding, effect) for _, finding in other)), None)
        if cause is None:
            causes.append(calls)
        elif effect.cause == "program":
            cause += [(check, cause[0][1]) for check, _ in calls]
    return [_culprit(calls) for calls in sorted(causes, key=lambda calls: _moment(calls[0][1]))]


def _culprit(found: list[Found]) -> Culprit:
    calls = {(finding.step, finding.rank, finding.position, finding.module) for _, finding in found}
    checks = sorted({check for check, _ in found}, key=_precedence)
    return Culprit(**found[0][1].model_dump(exclude={"position"}), calls=len(calls), checks=checks)


def aggregate(outcomes: Sequence[Outcome], name: str | None = None) -> Result:
    verdicts = {outcome.verdict for outcome in outcomes}
    judged = any(outcome.checked for outcome in outcomes)
    verdict: Verdict = "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} and judged else "incomplete"
    checks = {
        o.check: CheckSummary(
            verdict=o.verdict,
            checked=o.checked,
            failed=o.failed,
            unchecked=o.unchecked,
            reasons=dict(o.reasons.most_common()),
            problems=list(dict.fromkeys(o.shortfalls)),
        )
        for o in outcomes
    }
    notes = list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes))
    environments = {side: found for outcome in outcomes for side, found in outcome.environments.items()}
    return Result(
        name=name,
        verdict=verdict,
        culprits=culprits(outcomes),
        checks=checks,
        steps=_merge_steps(outcomes),
        notes=notes,
        environments=environments,
    )


def _merge_steps(outcomes: Sequence[Outcome]) -> list[CheckedStep]:
    """Return each checked step once, with all checks that examined it. The target's steps come first."""
    merged: dict[tuple[bool, int, int], CheckedStep] = {}
    for step in (step for outcome in outcomes for step in outcome.steps):
        first = merged.get(key := (step.side != "target", step.step, step.rank), step)
        merged[key] = first.model_copy(update={"checks": tuple(dict.fromkeys(first.checks + step.checks))})
    return [merged[key] for key in sorted(merged)]
