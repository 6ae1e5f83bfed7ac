"""What our flows do differently from any Prefect flow."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.states import Failed

from probe_core.errors import ProbeError
from probe_core.redaction import redact_text
from probe_flows.cluster import task_runner
from probe_flows.server import connected

P = ParamSpec("P")
R = TypeVar("R")


class ProbeFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect stores a run's parameters. Of a job it gets the path or the name: commands and env hold secrets."""
        job = parameters.get("job", "")
        if not isinstance(job, str | os.PathLike):
            name = job.get("name") if isinstance(job, dict) else getattr(job, "name", None)
            parameters = parameters | {"job": name or "job"}
        return super().serialize_parameters(parameters)


def probe_flow(**options: Any) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Like `prefect.flow`. A verdict or a user's mistake fails the run with its message, and logs no traceback."""

    def decorate(function: Callable[P, R]) -> Flow[P, R]:
        @functools.wraps(function)
        def body(*args: P.args, **kwargs: P.kwargs) -> Any:
            try:
                return function(*args, **kwargs)
            except ProbeError as error:
                return Failed(message=redact_text(str(error)), data=error)

        return ProbeFlow(body, task_runner=task_runner(), persist_result=False, **options)

    return decorate
