"""The warm process that holds the subjects and searches them, one after the other."""

import contextlib
import io
import json
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from probe_core.capture.session import PROBE_THREAD_PREFIX
from probe_core.errors import UsageError, describe
from probe_core.progress import say
from probe_core.shapes.backends import Backend
from probe_core.shapes.journal import Journal, OutOfTime
from probe_core.shapes.records import Searched, Trial, Unsearchable, show
from probe_core.shapes.search import Search
from probe_core.shapes.sources import Assignment
from probe_core.shapes.trials import FLAKY, SubjectTrials


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.options = assignment, assignment.options
        self.journal = Journal(assignment.folder)

    def wants(self, order: int) -> bool:
        mine = order % self.assignment.shares == self.assignment.share
        return mine and str(order) not in self.journal.read("subject")

    def refuse(self, error: UsageError) -> None:
        self.journal.write("usage", "", str(error))

    def guarded(self, record: Searched, key: object, run: Callable[[], Trial], repeat: bool = False) -> Trial:
        name = json.dumps([record.order, key])
        if name not in self.journal.read("trial") and self.journal.spent(self.options.time_budget):
            raise OutOfTime
        return self.journal.trial(name, run, self.options.trial_limit, repeat)

    def search(self, record: Searched, subject: Callable[[], Backend], blames_example: bool = True) -> None:
        """In a thread of its own, which has none of the program's modes, hooks or autocast."""
        with ThreadPoolExecutor(1, PROBE_THREAD_PREFIX) as pool:
            pool.submit(self._settle, record, subject, blames_example).result()
        self.journal.write("subject", str(record.order), record.model_dump(mode="json"))
        if record.spec is not None or record.findings:
            found = f"fails at {show(record.findings[0].shapes)}" if record.findings else show(record.spec or [])
            say(f"shapes: {record.module or 'the model'}: {found}")

    def _settle(self, record: Searched, subject: Callable[[], Backend], blames_example: bool) -> None:
        try:
            self._search(record, subject(), blames_example)
        except OutOfTime:
            record.reason = f"left out by the time budget of {self.options.time_budget:g} s"
        except Unsearchable as reason:
            record.reason = str(reason)
            if record.reason == FLAKY:
                record.findings.clear()
        except UsageError:
            raise
        except Exception as error:
            record.reason = f"the search failed with {describe(error)}"

    def _search(self, record: Searched, backend: Backend, blames_example: bool) -> None:
        trials = SubjectTrials(backend, lambda key, run: self.guarded(record, key, run), blames_example)
        record.backend, record.ran = backend.name, backend.describe()
        record.inputs, record.example = backend.places, trials.example
        if not backend.arrays:
            raise Unsearchable("it takes no tensor")
        with backend.borrowed(), warnings.catch_warnings(), _silence():
            warnings.simplefilter("ignore")
            if not (vetted := self.guarded(record, "vet", trials.vet, repeat=True)).right:
                raise Unsearchable(vetted.why)
            record.notes, record.gradients = trials.notes, backend.gradients
            Search(trials, record).run(self.options.exhaustive)
        record.code = backend.code(record.spec or [])


def _silence() -> contextlib.ExitStack:
    """Hundreds of trials would repeat what the module prints, and a failed compile prints its graph."""
    stack = contextlib.ExitStack()
    sys.stdout.flush()
    stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
    stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
    return stack
