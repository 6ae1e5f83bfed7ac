"""Applies a job's waivers to the outcomes of its checks."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from datetime import date

from probe_core.capture.selection import module_matches, op_matches
from probe_core.compare.suppression import select_causes
from probe_core.findings import Finding, Outcome
from probe_core.job.model import Waiver
from probe_core.report.aggregate import aggregate, culprits, explains
from probe_core.report.result import Result, Waived

_get_step_and_rank = operator.attrgetter("step", "rank")


def aggregate_with_waivers(outcomes: Sequence[Outcome], name: str, waivers: Sequence[Waiver], today: date) -> Result:
    """Merge `outcomes` without the findings that `waivers` cover. A waiver applies to calls, not to whole culprits."""
    findings = {finding for outcome in outcomes for finding in (*outcome.findings, *outcome.suppressed)}
    waived_findings: set[Finding] = set()
    waived_culprits, notes = [], []
    for waiver in waivers:
        remaining, subject = findings - waived_findings, waiver.op or waiver.module
        matched = {finding for finding in remaining if _matches(waiver, finding)}
        if waiver.until < today:
            if matched:
                notes.append(f"The waiver for {subject} ran out on {waiver.until}: {waiver.reason}")
            continue
        if any(finding.is_nonfinite for finding in matched):
            notes.append(f"The waiver for {subject} does not apply to NaN or Inf values.")
        direct = matched | _find_kernel_effects(matched, remaining)
        covered = {finding for finding in direct if not finding.is_nonfinite}
        waived_findings |= covered
        for culprit in culprits([_restrict_findings(outcome, covered) for outcome in outcomes]):
            waived_culprits.append(Waived(**culprit.model_dump(), reason=waiver.reason, until=waiver.until))
    result = aggregate([_remove_waived(outcome, waived_findings) for outcome in outcomes], name)
    result.waived, result.notes = waived_culprits, notes + result.notes
    return result


def _matches(waiver: Waiver, finding: Finding) -> bool:
    return (
        (not waiver.op or op_matches(finding.op or "", waiver.op))
        and module_matches(finding.module, waiver.module or "")
        and waiver.cause in (None, finding.cause)
    )


def _find_kernel_effects(causes: set[Finding], findings: Iterable[Finding]) -> set[Finding]:
    """Return the module-level differences whose tensor was computed by a kernel call in `causes`."""
    return {
        effect
        for effect in findings
        if effect.cause == "program"
        for cause in causes
        if _get_step_and_rank(cause) == _get_step_and_rank(effect)
        and explains(cause, effect)
        and (effect.upstream_positions is None or cause.position in effect.upstream_positions)
    }


def _restrict_findings(outcome: Outcome, selected: set[Finding]) -> Outcome:
    return outcome.model_copy(update={"findings": [finding for finding in outcome.findings if finding in selected]})


def _remove_waived(outcome: Outcome, waived: set[Finding]) -> Outcome:
    """Return `outcome` without the `waived` findings, and with the findings that only those had suppressed."""
    if waived.isdisjoint(outcome.findings):
        return outcome
    findings = [finding for finding in outcome.findings if finding not in waived]
    suppressed, restored = set(outcome.suppressed), list[Finding]()
    candidates = sorted([*outcome.findings, *outcome.suppressed], key=_get_step_and_rank) if suppressed else []
    for (step, _), group in itertools.groupby(candidates, _get_step_and_rank):
        step_findings = list(group)
        causes = select_causes(
            [finding for finding in step_findings if finding not in waived],
            diverged=any(finding.step < step for finding in (*findings, *restored)),
            waived=[finding for finding in step_findings if finding in waived],
        )
        restored += [finding for finding in causes if finding in suppressed]
    return outcome.model_copy(update={"findings": findings + restored, "failed": outcome.failed + len(restored)})
