"""Makes cases from a dump."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from probe_core import folders
from probe_core.cases import shelf
from probe_core.cases.case import Case, NotRunnable, Origin, Tensor
from probe_core.cases.keep import check_plain, fit, kept
from probe_core.cases.options import CaseOptions
from probe_core.errors import DamagedDump, UsageError
from probe_core.progress import track
from probe_core.store import records
from probe_core.store.reader import Step, open_dump


@dataclass
class Made:
    signatures: Counter[str] = field(default_factory=Counter)  # how often the run made each call
    files: list[Path] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # calls that have no case, by reason
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why the cases may not cover the run


def _outline(step: Step, call: records.Call) -> Case:
    """Without data."""
    for tensor in call.tensors:
        check_plain(tensor.layout)
    where = {name: getattr(call, name) for name in ("module", "phase", "position", "source")}
    inputs = {tensor.slot: Tensor(tensor.layout) for tensor in call.inputs}
    origin = Origin(step=step.manifest.step, rank=step.manifest.rank, **where)
    return Case(call.op, orjson.loads(call.args), inputs, random=call.kind == "random", origin=origin)


def case_of(step: Step, call: records.Call, options: CaseOptions) -> Case:
    """With the real values that the dump holds, and recipes where it has statistics only."""

    def load(tensor: records.Tensor) -> Tensor:
        if tensor.value and tensor.value.stored:
            return Tensor.of(tensor.layout, step.load(tensor))
        if tensor.role == "input" and tensor.value and tensor.value.statistics:
            return Tensor(tensor.layout, fit(tensor.value.statistics, tensor.layout.size, options))
        if tensor.role == "input" and (step.manifest.only == "outputs" or not any(t.value for t in call.tensors)):
            raise NotRunnable("the dump holds neither values nor statistics of its inputs")
        return Tensor(tensor.layout)

    inputs = {tensor.slot: load(tensor) for tensor in call.inputs}
    results = {(str(tensor.role), tensor.slot): load(tensor) for tensor in call.results}
    return dataclasses.replace(_outline(step, call), inputs=inputs, results=results)


def has_values(call: records.Call) -> bool:
    return all(tensor.value.stored for tensor in call.inputs if tensor.value)


def _worth(call: records.Call) -> tuple[bool, int, int]:
    """Real values test a kernel best, and a NaN or a tensor of zeros hides most faults."""
    summaries = [tensor.value.statistics for tensor in call.inputs if tensor.value and tensor.value.statistics]
    return has_values(call), -sum(s.nan > 0 for s in summaries), sum(s.max != s.min for s in summaries)


def make(dump: folders.StrPath, out: folders.StrPath | None, options: CaseOptions) -> Made:
    source, made = open_dump(dump), Made()
    if options.data != "print" and out is None:
        raise UsageError("name a folder for the cases with --out")
    best: dict[str, tuple[Step, records.Call, str]] = {}
    counts: Counter[str] = Counter()
    operator_names: set[str] = set()
    for step in source.steps(made.problems):
        operator_names.update(call.op for call in step.calls if call.kind in records.COMPUTING)
        bare = Step(step.folder, step.manifest, [])  # reads tensors, and does not keep the step's calls in memory
        for call in step.calls:
            if call.kind in records.COMPUTING and options.wants(call.op):
                try:
                    counts[key := (outline := _outline(step, call)).key] += 1
                    if key not in best or _worth(call) > _worth(best[key][1]):
                        best[key] = bare, call, outline.signature
                except NotRunnable as reason:
                    made.skipped[str(reason)] += 1
    if not best and not made.problems and not made.skipped:
        raise UsageError(f"{source.path} holds no call of " + (";".join(options.ops) or "an operator"))
    made.notes += options.describe_unmatched(operator_names, "the dump")
    for key, (_, _, signature) in best.items():
        made.signatures[signature] += counts[key]
    if out is None or options.data == "print":
        return made
    with folders.claim(out, "cases-make") as folder:
        for key in track(best, "writing cases"):
            try:
                case = dataclasses.replace(case_of(*best[key][:2], options), calls=counts[key])
                made.files.append(shelf.write(kept(case, options), folder, options))
            except NotRunnable as reason:
                made.skipped[str(reason)] += counts[key]
            except DamagedDump as error:
                made.problems.append(str(error))
    if guessed := sum(not has_values(call) for _, call, _ in best.values()):
        made.notes.append(
            f"the dump has statistics only for {guessed} cases: all their inputs are recipes, indices too"
        )
    if options.outputs and options.data == "shapes":
        made.notes.append("a case with recipes keeps no outputs, since other inputs gave them")
    if not made.files:
        made.problems.append("no case could be made")
    return made
