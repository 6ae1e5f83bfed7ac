"""Compares two dumps, step by step and rank by rank."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from probe_core.compare import frameworks, noise
from probe_core.compare.align import Pairing, covered, paired_rows
from probe_core.compare.blame import Blame, blame
from probe_core.compare.difference import Gauge, Row
from probe_core.compare.mapping_files import read_mappings
from probe_core.compare.referee import referee
from probe_core.compare.table import COLUMNS, Rows
from probe_core.compare.walk import Walk
from probe_core.findings import Outcome
from probe_core.progress import track
from probe_core.rows import row_writer
from probe_core.store.formats import open_any, paired_keys
from probe_core.store.nonfinite import trace_nonfinite
from probe_core.store.reader import Step
from probe_core.store.records import COMPUTING

_NEVER_JUDGED = ("view", "allocate", "read")


def check(
    target: Path,
    bench: Path,
    out: Path,
    references: Sequence[Path] = (),
    mappings: Sequence[Path] = (),
    apart: bool = False,
) -> Outcome:
    """With `apart`, this process runs no kernel and none of the user's code."""
    dumps, outcome, names = (open_any(target), open_any(bench)), Outcome(check="compare"), read_mappings(mappings)
    outcome.problems += dumps[0].problems + dumps[1].problems
    compared_ranks: set[int] = set()
    with row_writer(out, "compare", COLUMNS) as add_row, referee(references, apart, outcome.problems) as replay:
        for our_key, their_key in paired_keys(*dumps, outcome.problems):
            ours, theirs = dumps[0].open(our_key, outcome.problems), dumps[1].open(their_key, outcome.problems)
            if not (ours and theirs):
                continue
            complete_target = ours
            ours, theirs = _drop_incomparable_updates(ours, theirs, outcome.notes)
            *renamed, pairing = frameworks.align(ours, theirs, names)
            walk = Walk(Gauge(renamed[0], renamed[1], outcome.problems), pairing, our_key[1] in compared_ranks)
            for call in track(walk.target.calls, f"comparing {ours.title}"):
                walk.visit(call)
            rows = Rows(ours, theirs)  # under each run's own names
            diverged = any(finding.step < walk.target.manifest.step for finding in outcome.findings)
            causes, effects = blame(walk, functools.partial(replay, (ours, theirs)), diverged)
            outcome.suppressed += effects
            for row in _judged(walk, causes, diverged, outcome):
                add_row(rows.row(*row))
            _count_unmatched(walk.target, walk.gauge.bench, pairing, outcome)
            if ours.calls and all(call.kind in ("weights", "update") for call in ours.calls):
                outcome.problems.append(f"{ours.title} holds only weights, and nothing that the model computed")
            compared_ranks.add(our_key[1])
            outcome.environments = {"target": ours.manifest.environment, "bench": theirs.manifest.environment}
            outcome.add_step("target", ours.manifest.summary)
            outcome.add_step("bench", theirs.manifest.summary)
            outcome.notes += _notes(walk) + ours.manifest.notes + theirs.manifest.notes
            outcome.problems += ours.damage() + theirs.damage()
            trace_nonfinite(complete_target, outcome)
    outcome.notes += names.notes()
    return outcome


def _drop_incomparable_updates(target: Step, bench: Step, notes: list[str]) -> tuple[Step, Step]:
    """Cut both steps after the backward pass if gradient scalers have skipped different numbers of steps so far."""
    summaries = target.manifest.summary, bench.manifest.summary
    counts = [summary.skipped_count for summary in summaries if summary and summary.has_initial_weights]
    if len(set(counts)) < 2:
        return target, bench
    notes.append(
        f"The weight update of step {target.manifest.step} was not compared: up to there, gradient scalers skipped "
        f"{counts[0]} of the target's steps and {counts[1]} of the bench's."
    )

    def cut_step(step: Step) -> Step:
        end = max((call.row + 1 for call in step.calls if call.phase == "backward"), default=len(step.calls))
        return Step(step.folder, step.manifest, step.calls[:end])

    return cut_step(target), cut_step(bench)


def _judged(
    walk: Walk, blamed: list[Blame], diverged: bool, outcome: Outcome
) -> Iterator[tuple[Row, str, float | None]]:
    """Each tensor with its verdict and its noise limit. Adds the findings to the outcome, and counts the calls."""
    outcome.findings += [one.finding for one in blamed]
    failed_calls, failed_tensors = {one.finding.call or 0 for one in blamed}, {one.tensor.row for one in blamed}
    first_failure = 0 if diverged else min(failed_calls, default=len(walk.tensors))
    limit = functools.cache(noise.limit)
    for call, rows in zip(walk.target.calls, walk.tensors, strict=True):
        for row in rows:
            ours, theirs, found = row
            allowed = found and limit(max(found.rounding, walk.ledger.floor), call.phase in ("forward", "recompute"))
            if ours and ours.row in failed_tensors:
                yield row, "fail", allowed
            elif found is None:
                yield row, "unchecked" if ours and theirs else "unmatched", None
            else:
                yield row, "inherited" if call.row >= first_failure and found.size > (allowed or 0) else "pass", allowed
        if call.row in failed_calls:
            outcome.count("fail")
        elif call.row in walk.pairing and call.kind not in _NEVER_JUDGED and rows:
            outcome.count("pass" if any(row[2] for row in rows) else "unchecked", "the dumps hold no values for it")
    shown = {tensor.row for call in walk.pairing.values() for tensor in call.tensors}  # a mapping may pair part of one
    yield from (((None, t, None), "unmatched", None) for t in walk.gauge.bench.tensors if t.row not in shown)


def _count_unmatched(target: Step, bench: Step, pairing: Pairing, outcome: Outcome) -> None:
    phases = frameworks.shared_phases(target, bench, outcome.notes)
    for name, step, matched in zip(("target", "bench"), (target, bench), paired_rows(pairing), strict=True):
        operators = {
            call.row for call in step.calls if call.kind in (*COMPUTING, "collective") and call.phase in phases
        }
        alone = (operators or {call.row for call in step.calls if call.kind in ("module_output", "saved")}) - matched
        indirect = alone & covered(step, matched) if alone else set()
        if lost := len(alone - indirect):
            outcome.reasons[f"only the {name} makes this call"] += lost
        if indirect:
            outcome.notes.append(
                f"{len(indirect):,} calls in step {step.manifest.step} of the {name} have no partner, and were "
                "compared at the nearest level that both runs share. They are the unmatched rows of compare.parquet."
            )


def _notes(walk: Walk) -> list[str]:
    adapted = {walk.target.calls[row].op: found.text for row, found in walk.arguments.items() if found.adapted}
    notes = [f"The runs fit a constant of {op} to their dtypes: {text}." for op, text in adapted.items()]
    drift = walk.parameters.drift
    if not walk.parameters.resumed and drift > noise.limit(walk.ledger.floor, True):
        notes.append(
            f"The weights already differ by {drift:.1g} when step {walk.target.manifest.step} begins. "
            "What happened in the steps before was not checked."
        )
    return notes
