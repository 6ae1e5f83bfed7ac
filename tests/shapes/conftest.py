"""Searches in warm forks. What these skip, starting and restarting a worker, is tested through the `probe` command."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import warm

from probe_core.capture.launch import Command
from probe_core.capture.plan import Plan
from probe_core.findings import Outcome
from probe_core.shapes.check import merge
from probe_core.shapes.files import work
from probe_core.shapes.journal import Journal
from probe_core.shapes.options import ShapeOptions
from probe_core.shapes.records import Share
from probe_core.shapes.sources import Assignment, Function, Request


class Found(NamedTuple):
    subjects: dict
    outcome: Outcome
    out: Path
    printed: str = ""


def _merged(source, assignment, printed=""):
    subjects, out = Journal(assignment.folder).subjects(), Path(tempfile.mkdtemp(dir=assignment.folder))
    outcome = merge(source, out, assignment.options, [Share(subjects=subjects)])
    return Found({subject.module: subject for subject in subjects}, outcome, out, printed)


@pytest.fixture(scope="session")
def assign(tmp_path_factory):
    def make(share=0, shares=1, **options):
        options = ShapeOptions(**{"time_budget": 3000, "trial_limit": 600, **options})
        return Assignment(options=options, folder=tmp_path_factory.mktemp("search"), share=share, shares=shares)

    return make


@pytest.fixture(scope="session")
def search_functions(assign):
    """Searches several functions of a file in one process. Gives what was found, by function."""

    def run(file, names, **options):
        requests = [Request(source=Function(file=file, name=name), assignment=assign(**options)) for name in names]
        warm.call(list, map(work, requests))
        return {request.source.name: _merged(request.source, request.assignment) for request in requests}

    return run


@pytest.fixture(scope="session")
def search_training(assign):
    def run(script, *args, **options):
        assignment = assign(**options)
        printed = warm.run(script, *args, plan=Plan(watchers=[assignment.watcher()]))
        return _merged(Command(["python", str(script), *map(str, args)]), assignment, printed)

    return run
