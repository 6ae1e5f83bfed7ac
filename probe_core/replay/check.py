"""Replays a dump. Runs in a process of its own."""

import math
from collections.abc import Sequence
from pathlib import Path

from probe_core.findings import Outcome
from probe_core.kernels.execute import load_references
from probe_core.kernels.recorded import assess_calls, picture
from probe_core.rows import REAL, TEXT, WHOLE, row_writer
from probe_core.store.nonfinite import count_nonfinite, trace_nonfinite
from probe_core.store.reader import open_dump
from probe_core.store.records import COMPUTING

COLUMNS = {
    **dict.fromkeys(["step", "rank", "call"], WHOLE),
    **dict.fromkeys(["phase", "module", "op", "source", "verdict"], TEXT),
    "score": REAL,
    "why": TEXT,
}


def check(dump: Path, out: Path, references: Sequence[Path] = ()) -> Outcome:
    source, outcome = open_dump(dump), Outcome(check="replay")
    load_references(references)
    pictured: set[str] = set()
    with row_writer(out, "replay", COLUMNS) as add_row:
        for step in source.steps(outcome.problems):
            manifest = step.manifest
            outcome.environments["target"] = manifest.environment
            outcome.notes += manifest.notes
            outcome.add_step("target", manifest.summary)
            calls = [call for call in step.calls if call.kind in COMPUTING]
            for call, (verdict, score, why) in zip(calls, assess_calls(step, calls), strict=True):
                place = manifest.step, manifest.rank, call.row, call.phase, call.module, call.op, call.source
                add_row((*place, verdict, score, why))
                outcome.count(verdict, why)
                if verdict == "fail":
                    where = None if call.op in pictured else picture(step, call)
                    finding = step.finding(call, "kernel", str(why), call.op, where)
                    nonfinite = score == math.inf and any(any(count_nonfinite(tensor)) for tensor in call.results)
                    outcome.findings.append(finding.model_copy(update={"has_nonfinite_values": nonfinite}))
                    pictured.add(call.op)
            if collectives := sum(call.kind == "collective" for call in step.calls):
                outcome.reasons["a collective is never replayed alone"] += collectives
            trace_nonfinite(step, outcome)
            outcome.problems += step.damage()
    return outcome
