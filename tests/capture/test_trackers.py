"""Experiment trackers are disabled in a command that the probe starts. Small modules stand in for the real ones."""

import os
import subprocess
import sys

import pytest

from probe_core.capture.trackers import MLFLOW_DIRECTORY, get_tracker_overrides

WANDB = """
import os
MODE_AT_IMPORT = os.environ.get("WANDB_MODE")
def init(project=None, mode=None):
    return project, mode or os.environ.get("WANDB_MODE", "online")
def login(key=None):
    return "contacted the server"
"""
MLFLOW = {
    "__init__": "def set_tracking_uri(uri): return uri\ndef start_run(run_id=None): return run_id",
    "tracking/_tracking_service/registry": (
        "class TrackingStoreRegistry:\n def _get_store_with_resolved_uri(self, uri, artifact_uri): return uri"
    ),
    "tracking/_model_registry/registry": "class ModelRegistryStoreRegistry: pass",
    "store/tracking/file_store": "class FileStore: pass",
}


@pytest.fixture
def run_python(tmp_path):
    def run(source, overrides):
        env = os.environ | {"PROBE_PLAN": "{}"} | overrides
        process = subprocess.run([sys.executable, "-c", source], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout.split()

    return run


def test_job_variable_keeps_only_its_tracker():
    overrides = get_tracker_overrides({"WANDB_MODE": "offline", "MLFLOW_EXPERIMENT_NAME": "nightly"})
    assert "WANDB_MODE" not in overrides
    assert (overrides["MLFLOW_TRACKING_URI"], overrides["SWANLAB_MODE"]) == (MLFLOW_DIRECTORY, "disabled")
    assert get_tracker_overrides({})["WANDB_MODE"] == "disabled"


@pytest.mark.parametrize(
    ("job_env", "expected"),
    [
        ({}, ["disabled", "p", "disabled", "disabled", "True"]),
        ({"WANDB_MODE": "online"}, ["online", "p", "online", "online", "contacted", "the", "server"]),
    ],
)
def test_explicit_online_mode_is_ignored_unless_the_job_sets_it(run_python, tmp_path, job_env, expected):
    (tmp_path / "wandb.py").write_text(WANDB)
    source = (
        "from wandb import MODE_AT_IMPORT, init, login\n"
        "print(MODE_AT_IMPORT, *init('p', 'online'), init(mode='online')[1], login(key='k'))"
    )
    exported_by_wrapper = {"WANDB_MODE": "online"}
    assert run_python(source, get_tracker_overrides(job_env) | exported_by_wrapper) == expected


def test_remote_mlflow_store_is_replaced_by_a_local_one(run_python, tmp_path):
    for name, text in MLFLOW.items():
        path = tmp_path / "mlflow" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    source = (
        "import mlflow\n"
        "from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry\n"
        "print(*map(mlflow.set_tracking_uri, ['http://example.invalid', 'databricks', 'sqlite:///runs.db']))\n"
        "print(TrackingStoreRegistry()._get_store_with_resolved_uri('mysql://example.invalid/runs', None))\n"
        "print(mlflow.start_run('remote-run'))"
    )
    local = str(tmp_path / MLFLOW_DIRECTORY)
    assert run_python(source, get_tracker_overrides({})) == [local, local, "sqlite:///runs.db", local, "None"]
    assert run_python(source, {})[0] == "http://example.invalid"


def test_log_directory_is_not_taken_for_the_tracker(run_python, tmp_path):
    (tmp_path / "clearml").mkdir()
    assert run_python("import clearml; print('imported')", get_tracker_overrides({})) == ["imported"]
