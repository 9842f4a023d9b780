# Snakemake has no hook between reading the rules and locking the folder, and shows a rule no dry run's executor.
# So `workflow.execute`, which only runs and dry runs call, is wrapped.
import atexit
import copy
import gc
import io
from contextlib import contextmanager, redirect_stderr, suppress

from spotatlas.runtime.shortages import Shortages
from spotatlas.runtime.takeover import recorded_run, take_over
from spotatlas.runtime.timers import cancel_scheduler_timers
from spotatlas.runtime.wrapping import within


def intended_executor(plugin):
    """For `--dry-run` and `--touch`, the one that a run with the same profile and options would use."""
    if plugin.name not in ("dryrun", "touch"):
        return plugin.name
    from snakemake.cli import parse_args

    with suppress(SystemExit), redirect_stderr(io.StringIO()):  # under Snakemake's API, the command line is another's
        if (name := parse_args(None)[1].executor) not in (None, "dryrun", "touch"):
            return name
    return "local"


@contextmanager
def execution(*, executor_plugin, **_):
    requests.executor = intended_executor(executor_plugin)
    if not workflow.is_main_process or executor_plugin.name == "dryrun":
        yield {}
        return
    with recorded_run(Path(".snakemake/spotatlas-runs"), requests.executor) as run:
        if workflow.execution_settings.lock and without_traceback(take_over, run, Path(".snakemake/locks"), logger.warning):
            workflow.dag_settings.force_incomplete = True
        if executor_plugin.name == "slurm":
            shortages = without_traceback(Shortages, Path(".snakemake/spotatlas-shortages.json"))
            requests.consult_slurm(shortages)
            executor_plugin = copy.copy(executor_plugin)
            executor_plugin.executor = watchful(executor_plugin.executor, run, shortages)
        yield dict(executor_plugin=executor_plugin)
    cancel_scheduler_timers()  # the last one would keep the process for another second


workflow.execute = within(execution, workflow.execute)

atexit.register(gc.freeze)  # as `job` does for a script: it shortens Snakemake's exit
