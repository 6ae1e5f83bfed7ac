"""Keeps experiment trackers from creating remote runs while the probe runs a command on its own account.

Environment variables disable each tracker. A wrapper script can export other values, and an explicit argument wins over
a variable, so `boot` also calls `set_tracker_environment` before a tracker is imported and `patch_tracker` after.
"""

import functools
import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

DISABLED_TRACKERS_VARIABLE = "PROBE_DISABLED_TRACKERS"
MLFLOW_DIRECTORY = "probe-mlruns"  # in the command's working directory, where writes are redirected


class Tracker(NamedTuple):
    switches: Mapping[str, str | None]  # values that disable it; None unsets. A job that sets one keeps the tracker.
    forced_arguments: Mapping[str, Mapping[str, Any]] = {}  # by function, as `module:attribute`
    skipped_functions: tuple[str, ...] = ()  # these return True without being called
    extra_variables: Mapping[str, str | None] = {}


TRACKERS = {  # by top-level module
    "wandb": Tracker({"WANDB_MODE": "disabled"}, {"wandb:init": {"mode": "disabled"}}, ("wandb:login",)),
    "mlflow": Tracker(
        {"MLFLOW_TRACKING_URI": MLFLOW_DIRECTORY},
        {
            "mlflow:start_run": {"run_id": None, "parent_run_id": None},  # a server's runs do not exist locally
            "mlflow.store.tracking.file_store:FileStore.create_experiment": {"artifact_location": None},
        },
        ("mlflow:login",),
        {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_RUN_ID": None},
    ),
    "comet_ml": Tracker(
        {"COMET_AUTO_LOG_DISABLE": "1", "COMET_START_ONLINE": "0"},
        {"comet_ml:start": {"online": False}, "comet_ml:Experiment.__init__": {"disabled": True}},
        ("comet_ml:login",),
    ),
    # Both Neptune clients read NEPTUNE_MODE, and `offline` is the only local mode that both accept.
    "neptune": Tracker({"NEPTUNE_MODE": "offline"}, {"neptune:Run.__init__": {"mode": "debug", "with_id": None}}),
    "neptune_scale": Tracker({"NEPTUNE_MODE": "offline"}, {"neptune_scale:Run.__init__": {"mode": "disabled"}}),
    "clearml": Tracker({"CLEARML_OFFLINE_MODE": "1"}, skipped_functions=("clearml:Task.set_offline",)),
    "swanlab": Tracker(
        {"SWANLAB_MODE": "disabled"},
        {"swanlab:init": {"mode": "disabled", "resume": None, "id": None}},
        ("swanlab:login",),
    ),
    "trackio": Tracker(
        {"TRACKIO_SPACE_ID": None, "TRACKIO_SERVER_URL": None},
        {
            "trackio:init": {"resume": "never"}
            | dict.fromkeys(["space_id", "server_url", "dataset_id", "bucket_id", "webhook_url"])
        },
    ),
    "dvclive": Tracker({"DVC_STUDIO_OFFLINE": "true"}),
}


def get_tracker_overrides(job_env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that disable each tracker, except those whose switch `job_env` sets."""
    names = [name for name, tracker in TRACKERS.items() if job_env.keys().isdisjoint(tracker.switches)]
    overrides = {key: value for name in names for key, value in _get_variables(name).items() if value is not None}
    return overrides | {DISABLED_TRACKERS_VARIABLE: ",".join(names)}


def get_disabled_trackers() -> set[str]:
    """Return the modules of the trackers that are disabled in this process."""
    return TRACKERS.keys() & os.environ.get(DISABLED_TRACKERS_VARIABLE, "").split(",")


def set_tracker_environment(module_name: str) -> None:
    for name, value in _get_variables(module_name).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def patch_tracker(module_name: str) -> None:
    """Make the imported tracker ignore the arguments with which a script asks for a remote run."""
    tracker = TRACKERS[module_name]
    if module_name == "mlflow":
        _redirect_mlflow()
    for target, arguments in tracker.forced_arguments.items():
        _wrap_function(target, functools.partial(_call_with_arguments, module_name, arguments))
    for target in tracker.skipped_functions:
        _wrap_function(target, lambda *args, **kwargs: True)


def _get_variables(module_name: str) -> dict[str, str | None]:
    return {**TRACKERS[module_name].switches, **TRACKERS[module_name].extra_variables}


def _wrap_function(target: str, wrapper: Callable[..., Any]) -> None:
    """Replace `target` by `wrapper(original, ...)`. A function that this release of the tracker lacks is skipped."""
    owner_name, _, attribute = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    if original := getattr(owner, attribute, None):
        setattr(owner, attribute, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _call_with_arguments(
    module_name: str, forced: Mapping[str, Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    set_tracker_environment(module_name)  # the script may have changed os.environ since the import
    call = inspect.signature(function).bind(*args, **kwargs)
    call.arguments.update({name: value for name, value in forced.items() if name in call.signature.parameters})
    return function(*call.args, **call.kwargs)


def _redirect_mlflow() -> None:
    """MLflow has no disabled mode, so a file store replaces each remote tracking store and model registry."""
    local_uri = os.path.abspath(MLFLOW_DIRECTORY)

    def replace_uri(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        is_local = urlsplit(value).scheme in ("", "file", "sqlite") and not value.startswith("databricks")
        return value if is_local and value != MLFLOW_DIRECTORY else local_uri

    def call_with_local_uris(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*map(replace_uri, args), **{name: replace_uri(value) for name, value in kwargs.items()})

    def get_or_create_experiment(get_experiment: Callable[..., Any], store: Any, experiment_id: str | None) -> Any:
        if experiment_id is not None and not store._has_experiment(str(experiment_id)):  # an ID from the server
            os.makedirs(os.path.join(store.root_directory, str(experiment_id)), exist_ok=True)
            store._create_experiment_with_id(f"experiment-{experiment_id}", str(experiment_id), None, None)
        return get_experiment(store, experiment_id)

    for target in (
        "mlflow:set_tracking_uri",
        "mlflow.tracking._tracking_service.registry:TrackingStoreRegistry._get_store_with_resolved_uri",
        "mlflow.tracking._model_registry.registry:ModelRegistryStoreRegistry._get_store_with_resolved_uri",
    ):
        _wrap_function(target, call_with_local_uris)
    _wrap_function("mlflow.store.tracking.file_store:FileStore.get_experiment", get_or_create_experiment)
