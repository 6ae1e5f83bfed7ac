"""`same_draws` keeps the seeds that a script sets before it imports its framework."""

import importlib.util
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from probe_core.capture.dumping import SAME_DRAWS
from probe_core.capture.plan import VARIABLE, Plan

pytestmark = pytest.mark.slow


@pytest.fixture(params=["torch", "mindspore"])
def draw_numbers(request):
    if not importlib.util.find_spec(request.param):
        pytest.skip(f"{request.param} is not installed")

    def run_script(setup):
        script = f"import random, numpy as np; {setup}; import {request.param}; "
        script += "print(random.random(), np.random.rand())"
        env = os.environ | {VARIABLE: Plan(rewriters=[SAME_DRAWS]).model_dump_json()}
        return [float(word) for word in subprocess.check_output([sys.executable, "-c", script], env=env).split()[-2:]]

    return run_script


def test_earlier_seeds_are_kept(draw_numbers):
    expected = [random.Random(42).random(), np.random.RandomState(7).rand(2)[1]]
    assert draw_numbers("random.seed(42); np.random.seed(7); np.random.rand()") == expected


def test_unseeded_generators_draw_the_same_numbers_in_each_run(draw_numbers):
    assert draw_numbers("random.random(); np.random.rand()") == draw_numbers("random.seed()")
