"""The last results stay until the new ones are whole.

Snakemake deletes a job's outputs before it runs, and again if it fails. Ours are replaced atomically, so they can stay.
They are marked as incomplete instead, which has the next run make them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from snakemake.jobs import Job


@contextmanager
def keeping_outputs(is_ours: Callable[[Job], bool]) -> Iterator[None]:
    remove_outputs, postprocess = Job.remove_existing_output, Job.postprocess

    async def before(job: Job) -> None:
        if not is_ours(job):
            return await remove_outputs(job)
        # A fit is due for as long as it has no receipt.
        for path in filter(None, [*job.log, job.output.get("receipt")]):
            Path(path).unlink(missing_ok=True)
        return None

    async def after(job: Job, *, error: bool = False, **options: Any) -> None:
        workflow = job.dag.workflow
        if not (error and is_ours(job)):
            await postprocess(job, error=error, **options)
        # Only the Snakemake that sent a job records its settings. If that one is gone, only a fit can be trusted.
        if is_ours(job) and (error or (workflow.remote_exec and not job.output.get("receipt"))):
            workflow.persistence.started(job)

    with patch.multiple(Job, remove_existing_output=before, postprocess=after):
        yield
