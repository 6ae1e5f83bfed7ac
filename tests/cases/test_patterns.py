"""Commands that filter a dump, its cases or a training's modules report each pattern that matches nothing."""

import pytest
import warm
from programs import program

import probe_core


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    directory = tmp_path_factory.mktemp("patterns")
    warm.dump(directory / "dump", program(directory, "train(Net())"))
    return directory / "dump"


def select_unmatched(messages):
    return [message.split("'")[1] for message in messages if "matches no call" in message]


@pytest.mark.parametrize(("pattern", "expected"), [("gelu", []), ("GELU", ["GELU"])])
def test_making_cases_and_showing_a_dump(dump, tmp_path, pattern, expected):
    assert select_unmatched(probe_core.make_cases(dump, tmp_path, ops=f"mm;{pattern}").notes) == expected
    assert select_unmatched(probe_core.show(dump, ops=["mm", pattern]).splitlines()) == expected


@pytest.mark.slow
def test_running_cases(dump, tmp_path):
    probe_core.make_cases(dump, tmp_path / "cases", ops="gelu")
    result = probe_core.run_cases(tmp_path / "cases", tmp_path / "out", ops="gelu;softmax")
    assert select_unmatched(result.notes) == ["softmax"]


@pytest.mark.slow
def test_searching_shapes(tmp_path):
    command = ["python", program(tmp_path, "train(Net())")]
    result = probe_core.shapes(command, tmp_path / "out", modules=["head", "decoder"])
    assert select_unmatched(result.notes) == ["decoder"]
