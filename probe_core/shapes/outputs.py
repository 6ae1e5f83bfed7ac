"""What the search leaves in the output folder."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from probe_core import folders
from probe_core.capture.launch import Command
from probe_core.redaction import MASK, compile_secret_pattern, find_secrets
from probe_core.rows import TEXT, WHOLE, row_writer
from probe_core.shapes import subgraphs
from probe_core.shapes.options import ShapeOptions
from probe_core.shapes.records import Searched, show
from probe_core.shapes.sources import Function, Source, Subgraphs

COLUMNS = {
    **dict.fromkeys(["module", "kind", "backend", "verdict", "example", "spec"], TEXT),
    **dict.fromkeys(["compiles", "sizes_verified", "repeats"], WHOLE),
    "why": TEXT,
}
_TEST = '''"""Fails if a module is wrong at some size, or no longer has its spec. Run it with pytest.

It holds no environment variable: set those that the subject needs.
"""

{imports}

import probe_core

WORKING_DIRECTORY = {working_directory!r}
{secrets}SUBJECT = {subject}
OPTIONS = {options!r}
EXPECTED = [  # module, its example's shapes, and its spec; None where the search had a finding
{expected}]


def test_dynamic_shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(WORKING_DIRECTORY)
    probe_core.shapes(SUBJECT, tmp_path / "shapes", **OPTIONS)
    found = json.loads((tmp_path / "shapes" / "shapes.json").read_bytes())
    assert EXPECTED, "nothing could be searched when this test was written"
    for module, example, spec in EXPECTED:
        subject = next(each for each in found if (each["module"], each["example"]) == (module, example))
        assert not subject["findings"]
        assert subject["spec"] is not None, subject["reason"]
        assert spec in (None, subject["spec"])
'''


def write_outputs(source: Source, out: Path, options: ShapeOptions, subjects: list[Searched]) -> None:
    folders.write_whole(out / "shapes.json", TypeAdapter(list[Searched]).dump_json(subjects, indent=1))
    with row_writer(out, "shapes", COLUMNS) as add_row:
        for s in subjects:
            why = f"at {show(s.findings[0].shapes)}, {s.findings[0].why}" if s.findings else s.reason
            shapes = show(s.example), None if s.spec is None else show(s.spec)
            counts = s.compiles, len(s.sizes_verified), len(s.repeats)
            add_row((s.module, s.kind, s.backend, s.verdict, *shapes, *counts, why))
    folders.write_whole(out / "shapes_specs.py", _specs(subjects).encode())
    folders.write_whole(out / "test_shapes.py", _render_test(source, options, subjects).encode())
    for subject in subjects:
        if isinstance(source, Subgraphs) and subject.spec is not None:
            file = source.path / subject.module if source.path.is_dir() else source.path
            subgraphs.write_copy(file, out / "paddle" / subject.module, subject)


def _specs(subjects: Sequence[Searched]) -> str:
    parts, taken = (
        ['"""For each subject, code that compiles it with the most dynamic spec that was verified."""'],
        set(),
    )
    for subject in subjects:
        if subject.code:
            name = "compile_" + (re.sub(r"\W", "_", subject.module.removesuffix(".py"), flags=re.ASCII) or "model")
            name += f"_{subject.order}" * (name in taken)
            taken.add(name)
            body = textwrap.indent(f"# {subject.module!r}\n{subject.code}\nreturn compiled", "    ")
            parts.append(f"def {name}(module, /, *args, **kwargs):\n{body}")
    return "\n\n\n".join(parts) + "\n"


def _render_arguments(command: Command) -> tuple[str, list[str]]:
    """Return a Python expression for `command.argv` without its secrets, and the statements that define them.

    A secret is read from the variable that held it, if there was one, and else from PROBE_SECRET_<n>.
    """
    secrets = find_secrets(command)
    pattern = re.compile(f"({compile_secret_pattern(secrets).pattern})")
    identifiers: dict[str, str] = {}
    expressions = []
    for argument in command.argv:
        terms = [  # `split` puts the secrets at the odd indices
            identifiers.setdefault(part, f"SECRET_{len(identifiers) + 1}") if index % 2 else repr(part)
            for index, part in enumerate(pattern.split(argument))
            if part
        ]
        expressions.append(" + ".join(terms) or "''")
    statements = []
    for value, identifier in identifiers.items():
        variable = f"PROBE_{identifier}" if secrets[value] == MASK else secrets[value].strip("<>")
        statements.append(
            f"{identifier} = os.environ.get({variable!r}, 'REDACTED')  # set it if the command needs it\n"
        )
    return f"[{', '.join(expressions)}]", statements


def _render_test(source: Source, options: ShapeOptions, subjects: Sequence[Searched]) -> str:
    working_directory = Path.cwd()
    secrets: list[str] = []
    if isinstance(source, Command):
        working_directory = source.cwd or working_directory
        subject, secrets = _render_arguments(source)
    else:
        subject = repr(f"{source.file}:{source.name}" if isinstance(source, Function) else str(source.path))
    expected = "".join(
        f"    {(s.module, list(map(list, s.example)), None if s.findings else s.spec)!r},\n"
        for s in subjects
        if s.verdict != "unchecked"
    )
    settings = options.model_dump(exclude_defaults=True, exclude={"workers"})
    settings["time_budget"] = 10 * options.time_budget  # a slower machine must reach the same subjects
    return _TEST.format(
        imports="import json\nimport os" if secrets else "import json",
        working_directory=str(working_directory),
        secrets="".join(secrets),
        subject=subject,
        options=settings,
        expected=expected,
    )
