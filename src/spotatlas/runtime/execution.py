"""All that we change in a run of Snakemake, switched on in one place."""

import atexit
import copy
import gc
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.logging import logger

from spotatlas.core.errors import UserError
from spotatlas.core.files import writing
from spotatlas.runtime.console import reporting
from spotatlas.runtime.forked_scripts import forking_scripts
from spotatlas.runtime.kept_outputs import keeping_outputs
from spotatlas.runtime.requests import Requests, Shortages
from spotatlas.runtime.takeover import recorded_run, take_over

_RECORDS = Path(".snakemake")


@contextmanager
def without_traceback() -> Iterator[None]:
    """Snakemake would print the message among lines of code."""
    try:
        yield
    except UserError as error:
        message = str(error)

        def alone(record: logging.LogRecord) -> bool:
            if hasattr(record, "exception") and message.partition("\n")[0] in record.msg:
                record.msg = message
            return True

        logger.addFilter(alone)
        raise WorkflowError(message) from None


def adapt_execution(workflow: Any, requests: Requests) -> None:
    """Call it from a file of our rules.

    Snakemake has no hook between reading the rules and locking the folder, and shows a rule no dry run's executor.
    So `workflow.execute`, which only runs and dry runs call, is wrapped.
    """
    execute, rules_folder = workflow.execute, workflow.current_basedir

    def is_ours(job: Any) -> bool:
        return job.rule.basedir == rules_folder and bool(job.output)

    def adapted(*, executor_plugin: Any, **arguments: Any) -> Any:
        name = executor_plugin.name
        requests.executor = _intended_executor(name)
        workflow.dag_settings.force_incomplete = True  # it is how a job that failed is known to be due
        if name == "local":  # or a timer of the limit on submissions would keep the process for another second
            workflow.scheduling_settings.max_jobs_per_timespan = None
        with ExitStack() as stack:
            stack.enter_context(keeping_outputs(is_ours))
            if workflow.is_main_process and name != "dryrun":
                executor_plugin = _begin_run(stack, workflow, requests, executor_plugin)
                if name == "local" and sys.platform == "linux":  # macOS's own libraries do not survive a fork
                    needs_torch = requests.settings.mapping.priors != "tuned"
                    stack.enter_context(forking_scripts(workflow, needs_torch=needs_torch))
            return execute(executor_plugin=executor_plugin, **arguments)

    workflow.execute = adapted
    logging.raiseExceptions = False  # on a full disk, each line of Snakemake's log would print a traceback
    atexit.register(gc.freeze)  # as `job` does for a script: it shortens Snakemake's exit


def _begin_run(stack: ExitStack, workflow: Any, requests: Requests, plugin: Any) -> Any:
    """Return the executor's plugin to use."""
    stack.enter_context(without_traceback())
    if plugin.name != "touch":
        stack.enter_context(reporting(workflow, is_local=plugin.name == "local"))
    stack.enter_context(writing(Path("results/atlas.h5ad")))
    run = stack.enter_context(recorded_run(_RECORDS / "spotatlas-runs", requests.executor))
    if workflow.execution_settings.lock:
        take_over(run, _RECORDS / "locks", logger.warning)
    if plugin.name == "slurm":
        from spotatlas.runtime.slurm.executor import watchful_executor

        shortages = Shortages(_RECORDS / "spotatlas-shortages.json")
        requests.consult_slurm(shortages)
        plugin = copy.copy(plugin)
        plugin.executor = stack.enter_context(watchful_executor(run, shortages))
    return plugin


def _intended_executor(name: str) -> str:
    """For `--dry-run` and `--touch`, the one that a run with the same profile and options would use."""
    if name not in ("dryrun", "touch"):
        return name
    from snakemake.cli import parse_args

    with suppress(SystemExit), redirect_stderr(io.StringIO()):  # under Snakemake's API, the command line is another's
        if (name := parse_args(None)[1].executor) not in (None, "dryrun", "touch"):
            return name
    return "local"
