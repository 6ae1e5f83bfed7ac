"""Separates the findings of a comparison into causes and their possible downstream effects."""

from collections.abc import Collection, Iterable

from probe_core.findings import Finding


def select_causes(findings: Iterable[Finding], diverged: bool, waived: Collection[Finding] = ()) -> list[Finding]:
    """Return the `findings` of one step and rank that no earlier finding can account for.

    `diverged` says that an earlier step has a finding. `waived` holds the waived findings of this step and rank:
    each accounts only for its own derivative, so that it cannot mask a second fault.
    """
    causes: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: (finding.position, finding.call or 0)):
        is_effect = any(_may_follow(earlier, finding) for earlier in causes)
        if not is_effect and not any(_is_derivative(forward, finding) for forward in waived):
            causes.append(finding)
    return [finding for finding in causes if finding.proven or not diverged]


def _may_follow(earlier: Finding, finding: Finding) -> bool:
    """After the runs diverge, the size of an error in the backward pass or the optimizer is no evidence."""
    if finding.op is not None and (earlier.cause, earlier.op) == (finding.cause, finding.op):
        return False
    if not finding.proven and finding.phase != "forward":
        return True
    return finding.cause != "kernel" and finding.module == earlier.module and finding.phase != earlier.phase


def _is_derivative(forward: Finding, finding: Finding) -> bool:
    """A different constant or formula in a module's forward pass appears again in its backward pass."""
    return (
        (forward.cause, finding.cause) in (("argument", "argument"), ("program", "argument"), ("program", "program"))
        and forward.module == finding.module
        and forward.phase == "forward"
        and finding.phase in ("recompute", "backward")
        and not finding.is_nonfinite
    )
