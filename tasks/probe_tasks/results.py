"""The tasks that turn outcomes into a result, and tell people about it."""

import re
from collections.abc import Mapping

from prefect import task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE

from probe_core.errors import ProbeError
from probe_core.findings import Outcome
from probe_core.history import pruning
from probe_core.history.records import records
from probe_core.job.model import CheckName
from probe_core.pipeline import messages, verdict
from probe_core.pipeline.run import Run
from probe_core.progress import say
from probe_core.report.result import Result

light = task(cache_policy=NO_CACHE, persist_result=False)


@light
def aggregate(run: Run, checked: Mapping[CheckName, Outcome | BaseException]) -> Result:
    return verdict.conclude(run, checked)


@light
def publish(run: Run, result: Result) -> Result:
    return verdict.file_result(run, result)


def create_artifacts(run: Run, result: Result) -> None:
    """No task, so that they belong to the flow run itself. The key lines up a job's runs in the UI."""
    key = re.sub("[^a-z0-9-]", lambda found: found[0].encode().hex(), run.job.slug.lower().replace("_", "-"))
    create_markdown_artifact(messages.markdown(result, run.out), f"{key}-summary", "The verdict and its reasons")
    if result.culprits:
        create_table_artifact(messages.culprit_table(result), f"{key}-culprits", "The culprits, earliest first")


@task(cache_policy=NO_CACHE, persist_result=False, retries=2, retry_delay_seconds=[1, 5])
def notify(run: Run, result: Result, block_name: str) -> None:
    subject, body = messages.notification(result, run.out)
    try:
        block = Block.load(block_name)
    except ValueError:
        raise ProbeError(f"Prefect has no block {block_name}") from None
    if not isinstance(block, NotificationBlock):
        raise ProbeError(f"{block_name} is no notification block")
    try:
        with block.raise_on_failure():
            block.notify(body, subject)  # type: ignore[unused-coroutine]
    except Exception as error:  # its text would quote the webhook's address, which is a secret
        raise ProbeError(f"sending through {block_name} failed with {type(error).__name__}") from None


@light
def prune(run: Run) -> None:
    for folder in pruning.prune(run.job, records(run.job), run.id):
        say(f"{run.job.name}: deleted the old dumps in {folder}")
