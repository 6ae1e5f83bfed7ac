"""Turns what the walk noted into findings, with replay as the judge wherever it can be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from probe_core.compare.difference import Difference, Measured
from probe_core.compare.suppression import select_causes
from probe_core.compare.walk import Jump, Walk
from probe_core.findings import Finding
from probe_core.kernels import Assessment
from probe_core.numerics.error_map import error_map
from probe_core.store.nonfinite import count_nonfinite
from probe_core.store.records import COMPUTING, OPERATORS, Call, Tensor

Replay = Callable[[int, Sequence[Call]], dict[int, Assessment]]  # of calls of the target (0) or the bench (1)


class Blame(NamedTuple):
    finding: Finding
    tensor: Tensor  # the target's, where it shows
    proven: bool  # by a replay or by the arguments, rather than by the size of an error


def blame(walk: Walk, replay: Replay, diverged: bool) -> tuple[list[Blame], list[Finding]]:
    """Return the causes in one step, and the findings that may be their effects.

    `diverged` says that an earlier step has a finding.
    """
    judge = _Judge(walk, replay)
    candidates = [*judge.weights(), *judge.arguments(), *judge.suspects(), *judge.jumps()]
    candidates = sorted((_add_evidence(candidate, walk) for candidate in candidates), key=_order)
    selected = set(select_causes((candidate.finding for candidate in candidates), diverged))
    causes, pictured_faults = [], set()
    for candidate in candidates:
        if (finding := candidate.finding) in selected:
            causes.append(candidate if (finding.cause, finding.op) in pictured_faults else _pictured(candidate, walk))
            pictured_faults.add((finding.cause, finding.op))
    return causes, [candidate.finding for candidate in candidates if candidate.finding not in selected]


def _add_evidence(candidate: Blame, walk: Walk) -> Blame:
    """Store in the finding whether it is proven, and whether the runs differ in NaN or Inf values at its call."""
    nonfinite = any(
        difference.metrics.nonfinite if difference.metrics else count_nonfinite(target) != count_nonfinite(bench)
        for target, bench, difference in walk.tensors[candidate.tensor.call]
        if target and bench and difference
    )
    evidence = {"proven": candidate.proven, "has_nonfinite_values": nonfinite}
    return candidate._replace(finding=candidate.finding.model_copy(update=evidence))


def _pictured(one: Blame, walk: Walk) -> Blame:
    for ours, theirs, found in walk.tensors[one.tensor.call]:
        if ours is one.tensor and theirs and found and found.metrics:
            where = error_map(*walk.gauge.values(ours, theirs), "the bench")
            return one._replace(finding=one.finding.model_copy(update={"error_map": where}))
    return one


def _order(one: Blame) -> tuple[int, int]:
    return one.finding.position, one.finding.call or 0


def _amount(ours: Tensor, theirs: Tensor, found: Difference) -> str:
    if ours.layout.shape != theirs.layout.shape and not found.metrics and found.error == 1:
        return f"in shape, {list(ours.layout.shape)} against {list(theirs.layout.shape)}"
    if found.metrics is None:
        if found.rounding:
            return f"in its statistics by {max(found.error, found.peak):.2g}"
        return "in its checksum" if all(t.value and t.value.hash for t in (ours, theirs)) else "in its statistics"
    if found.metrics.nonfinite:
        return f"in {found.metrics.nonfinite:,} NaN or Inf values"
    largest = f"by up to {found.metrics.max_abs_error:.3g}"
    return f"by {found.error:.2g} of its norm ({largest})" if found.rounding else largest


def _listed(calls: Iterable[Call]) -> str:
    ops = list(dict.fromkeys(call.op for call in calls))
    return ", ".join(ops[:4]) + (f" and {len(ops) - 4} more" if len(ops) > 4 else "")


class _Judge:
    def __init__(self, walk: Walk, replay: Replay) -> None:
        self.walk, self.target, self.bench, self.replay = walk, walk.gauge.target, walk.gauge.bench, replay
        self.matched = {call.row for call in walk.pairing.values()}

    def weights(self) -> Iterator[Blame]:
        differing = self.walk.parameters.differing
        first_use = {call.module: call for call in reversed(self.target.calls) if call.kind == "module_input"}
        for ours, theirs, found in differing:
            call = self.target.calls[ours.call]
            others = f"; {len(differing) - 1} more weights differ too" if len(differing) > 1 else ""
            why = f"Its {ours.role} {ours.slot} differs from the bench's {_amount(ours, theirs, found)} before any use"
            why += f"{self._transposed(ours, theirs)}{others}: the runs start from different weights."
            call = call._replace(source=first_use.get(call.module, call).source)
            yield Blame(self.target.finding(call, "weight", why, None), ours, True)

    def _transposed(self, ours: Tensor, theirs: Tensor) -> str:
        stored = all(tensor.value and tensor.value.stored for tensor in (ours, theirs))
        if stored and len(ours.layout.shape) == 2 and ours.layout.shape == theirs.layout.shape[::-1]:
            turned = ours.layout._replace(shape=ours.layout.shape[::-1], strides=ours.layout.strides[::-1])
            found = self.walk.gauge(ours._replace(layout=turned), theirs)
            if found and found.error <= 4 * found.rounding:
                return ", and is its transpose"
        return ""

    def arguments(self) -> Iterator[Blame]:
        """Where the two modules are otherwise alike, a different constant is a cause however small its effect."""
        for row, found in self.walk.arguments.items():
            call = self.target.calls[row]
            in_model = call.module or call.phase == "optimizer"
            if found.decisive and not found.adapted and in_model and (call.phase, call.module) not in self.walk.unlike:
                yield self._argument(call, call.results[0])

    def _argument(self, call: Call, tensor: Tensor) -> Blame:
        why = f"Its argument {self.walk.arguments[call.row].text}."
        return Blame(self.target.finding(call, "argument", why, call.op), tensor, True)

    def suspects(self) -> Iterator[Blame]:
        suspects, pairing = self.walk.suspects, self.walk.pairing
        ours = self.replay(0, [suspect.call for suspect in suspects])
        cleared = [pairing[row] for row, assessment in ours.items() if assessment.verdict != "fail"]
        theirs = self.replay(1, cleared)
        for call, result, before, beyond_doubt in suspects:
            own, other = ours.get(call.row), theirs.get(pairing[call.row].row)
            if own and own.verdict == "fail":
                why, proven = str(own.why), True
            elif other and other.verdict == "fail":
                why, proven = f"The bench's kernel is the wrong one. {other.why}", True
            elif beyond_doubt and not (own and other and own.verdict == other.verdict == "pass"):
                inputs = f"agree to {before:.1g}" if before else "agree"
                why, proven = (
                    f"Its inputs {inputs}, yet its {_slot(result.ours)} differs from the bench's {_amount(*result)}.",
                    False,
                )
            else:
                continue
            yield Blame(self.target.finding(call, "kernel", why, call.op), result.ours, proven)

    def jumps(self) -> Iterator[Blame]:
        has_modules = self.walk.ledger.traced and any(call.kind == "module_input" for call in self.target.calls)
        for jump in self.walk.jumps:
            at_border = self.target.calls[jump.place.ours.call].kind not in OPERATORS
            if at_border or not (jump.outside and has_modules):  # or it is the program's bookkeeping, such as a timer
                yield self._explain(jump)

    def _explain(self, jump: Jump) -> Blame:
        place, calls = jump.place, jump.calls
        seen_at = self.target.calls[place.ours.call]
        alone = [call for call in calls if call.row not in self.walk.pairing]
        bench_alone = self._bench_calls_behind(jump)
        for call in calls:
            if call.kind == "collective":
                why = "Its inputs agree on this rank, yet what it brings back from the others differs from the bench's."
                return Blame(self.target.finding(call, "received", why, call.op), place.ours, False)
            if call.row in self.walk.differing_draws or (call.kind == "random" and call in alone):
                why = "The random draws of the two runs differ from here on; no kernel is to blame. "
                why += "A job with a bench makes both draw the same numbers."
                return Blame(self.target.finding(call, "random", why, call.op), call.results[0], False)
        if jump.outside:
            return self._from_outside(jump.outside[0])
        for row, assessment in self.replay(0, alone).items():
            if assessment.verdict == "fail":
                call = self.target.calls[row]
                return Blame(self.target.finding(call, "kernel", str(assessment.why), call.op), place.ours, True)
        for call in calls if not alone and not bench_alone else ():
            if call.row in self.walk.arguments:
                return self._argument(call, place.ours)
        effect = f"{_where(seen_at, place.ours)} differs from the bench's {_amount(*place)}"
        if alone or bench_alone:
            programs = f"It runs {_listed(alone) or 'nothing'} where the bench runs {_listed(bench_alone) or 'nothing'}"
            why = f"{programs}, and {effect}."
            for call in [call for call in calls if call.row in self.walk.arguments][:1]:
                why += f" In {call.op}, the argument {self.walk.arguments[call.row].text}."
        else:
            why = f"What enters it agrees, yet {effect}: the two runs do different things with it."
        # The backward pass reads what the forward pass left, whose borders were sound.
        recent = (call for call in alone + calls if call.phase != "forward" or seen_at.phase == "forward")
        first = next(recent, seen_at._replace(module=jump.module))
        op = alone[0].op if len(alone) == 1 and len(bench_alone) <= 1 else None
        finding = self.target.finding(first, "program", why, op)
        positions = tuple(call.position for call in calls)
        return Blame(finding.model_copy(update={"upstream_positions": positions}), place.ours, False)

    def _from_outside(self, measured: Measured) -> Blame:
        call = self.target.calls[measured.ours.call]
        what = _where(call, measured.ours)
        why = f"The runs are given different data: {what} differs from the bench's {_amount(*measured)}"
        if not self.walk.ledger.traced:
            why += ", or the cause lies in calls that were not recorded"
        return Blame(self.target.finding(call, "data", f"{why}.", None), measured.ours, False)

    def _bench_calls_behind(self, jump: Jump) -> list[Call]:
        """The bench's calls without a partner that lead to the same place."""
        bench, partners = self.bench, [self.walk.pairing[c.row] for c in jump.calls if c.row in self.walk.pairing]
        if not self.walk.ledger.traced:
            phase = self.target.calls[jump.place.ours.call].phase
            near = (call for call in bench.calls if (call.module, call.phase) == (jump.module, phase))
            return [call for call in near if call.kind in COMPUTING and call.row not in self.matched]
        found: dict[int, Call] = {}
        waiting = [jump.place.theirs, *(tensor for call in partners for tensor in call.inputs)]
        while waiting:
            if (origin := waiting.pop().origin) is not None:
                call = bench.calls[bench.tensors[origin].call]
                if call.kind in COMPUTING and call.row not in self.matched and call.row not in found:
                    found[call.row] = call
                    waiting += call.inputs
        return [found[row] for row in sorted(found)]


def _slot(tensor: Tensor) -> str:
    return f"input {tensor.slot} after the call" if tensor.role == "written" else f"{tensor.role} {tensor.slot}"


def _where(call: Call, tensor: Tensor) -> str:
    owner = call.op if call.kind in OPERATORS else call.module or "the model"
    if call.kind == "saved":
        return f"the saved variable {call.op}"
    if call.kind == "gradient":
        return f"the gradient of {tensor.slot} of {owner}"
    return f"the {'updated ' * (call.kind == 'update')}{_slot(tensor)} of {owner}"
