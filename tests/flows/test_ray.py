"""The same flow on a real Ray cluster, which stays on loopback and asks no cloud for its metadata."""

import json
import os
import re
import subprocess
import sys

import pytest

from probe_core import examples

pytestmark = pytest.mark.slow
# `ray.init`, not `ray start`, which reports to Ray's makers even that usage reports are off.
CLUSTER = """
import sys, ray
context = ray.init(address="local", num_cpus=2, resources={"NPU": 2}, include_dashboard=False,
                   object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def on_ray(tmp_path):
    """The environment of a flow that uses the cluster."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # without it, Ray looks for a cloud
    quiet = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env, pipes = os.environ | quiet, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=env, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield env | {"PROBE_RAY_ADDRESS": address}


CALLER = """
    import json, sys
    import probe_flows

    for job in json.loads(sys.argv[1]):
        print("result", probe_flows.run(job).model_dump_json())
"""


def test_one_setting_moves_the_tasks_to_ray_which_hands_out_the_cards(on_ray, script, tmp_path):
    def side(name, *arguments):
        command = f"echo $ASCEND_RT_VISIBLE_DEVICES > {name}.card; exec python train.py {' '.join(arguments)}"
        return {"command": ["sh", "-c", command], "devices": "npu"}

    folder = examples.copy_to(tmp_path / "code")
    jobs = [
        {"target": side("target", "--faulty-backend"), "bench": side("bench"), "checks": ["compare"]},
        {"target": {"command": "sh -c 'exit 7'"}, "checks": ["replay", "shapes"]},
        {"target": {"command": "sh", "devices": "gpu"}, "checks": ["replay"], "time_limit": 1},
    ]
    command = [sys.executable, script(CALLER), json.dumps(jobs)]
    done = subprocess.run(command, cwd=folder, env=on_ray, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    faulty, failing, waiting = (json.loads(found) for found in re.findall("(?m)^result (.*)", done.stdout))
    assert [(culprit["op"], bool(culprit["reproducer"])) for culprit in faulty["culprits"]] == [
        (examples.PLANTED, True)
    ]
    assert ["status 7" in check["problems"][0] for check in failing["checks"].values()] == [True, True]
    assert "free `devices`" in waiting["checks"]["replay"]["problems"][0]
    cards = [card.read_text().strip() for card in folder.rglob("*.card") if "reproducers" not in card.parts]
    assert len(cards) == 2
    assert set(cards) <= {"0", "1"}
