import os
import re
import shlex
from collections import deque

from spotatlas.runtime.slurm.client import NOT_NOW
from spotatlas.runtime.slurm.queue import Ending, QueueWatch, true_ending
from spotatlas.runtime.slurm.site import SBATCH_OPTIONS

LONGEST_PAUSE_SECONDS = 60


def watchful(slurm_executor, run, shortages):
    """The Slurm plugin's executor, with our own watch on the queue.

    The plugin's waits for ever for a job that was pre-empted and not requeued, that sits in a hidden partition, that
    Slurm has forgotten, or that it lost sight of while Slurm did not answer. It also counts a full queue as a
    job's failure.
    """

    # Inside a job, the plugin drops every SLURM_* variable.
    where_slurm_is = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    unsent = deque()  # not an attribute, as the watch begins before `__post_init__`

    class WatchfulExecutor(slurm_executor):
        def __post_init__(self):
            os.environ.update(where_slurm_is)
            os.environ.pop("SBATCH_WAIT", None)  # sbatch would wait for the job, and say nothing
            super().__post_init__()
            self._fallback_partition = ""  # Slurm's default, and not the plugin's guess
            self.watch = QueueWatch(self.run_uuid, self.logger.info)
            run.note(job_name=self.run_uuid)

        def additional_general_args(self):
            """Not through srun, which the plugin calls without SLURM_CONF, and which fails in a grace time."""
            return "--executor local"

        def get_account_arg(self, job):
            """sbatch checks it. The plugin would guess one, and ask the accounts before every job."""
            account = job.resources.get("slurm_account")
            yield f" -A {shlex.quote(str(account))}" if account else ""

        def report_job_error(self, job_info, msg=None, **more):
            if not job_info.external_jobid and (cause := re.search(NOT_NOW, msg or "")):
                unsent.append(job_info.job)
                title = title_of(job_info.job)
                self.watch.say_once(title, f"Waiting until Slurm takes {title} (Slurm's reason: {cause[0]}).")
            else:
                super().report_job_error(job_info, msg, **more)

        def send_unsent(self):
            """Up to the first that is refused again."""
            for _ in range(len(unsent)):
                job = unsent.popleft()
                self.run_job(job)
                if job in list(unsent):
                    break

        def run_job_pre(self, job):
            super().run_job_pre(job)
            run.note_sent(job.jobid, job.output, redo_if_unseen=INSTALLATION in job.input)

        def handle_job_success(self, job):
            super().handle_job_success(job)
            run.note_seen(job.jobid)

        def handle_job_error(self, job):
            super().handle_job_error(job)
            run.note_seen(job.jobid)

        async def check_active_jobs(self, active_jobs):
            titles = {sent.external_jobid: title_of(sent.job) for sent in active_jobs}
            endings = self.watch.endings(titles) if titles else {}
            for sent in active_jobs:
                if sent.external_jobid in endings:
                    self.act_on(sent, endings[sent.external_jobid])
                else:
                    yield sent
            self.send_unsent()
            is_waiting = (titles or unsent) and not endings
            shortest = self.workflow.executor_settings.init_seconds_before_status_checks
            longer = min(1.1 * self.next_seconds_between_status_checks, LONGEST_PAUSE_SECONDS)
            self.next_seconds_between_status_checks = max(shortest, longer) if is_waiting else shortest

        def act_on(self, sent, ending):
            job, log = sent.job, sent.aux["slurm_logfile"]
            if ending == Ending.FORGOTTEN and run.has_made_outputs(job.jobid):
                ending = Ending.COMPLETED
            ending = true_ending(ending, log)
            shortages.note(title_of(job), ending)
            news = f"Slurm job {sent.external_jobid} ({title_of(job)}) {ending.value}."
            if ending == Ending.COMPLETED:
                self.report_job_success(sent)
                if not self.workflow.executor_settings.keep_successful_logs:
                    log.unlink(missing_ok=True)
            elif ending == Ending.PREEMPTED:  # no fault of the job's, so it does not count as an attempt
                self.logger.info(f"{news} It is sent again.")
                self.run_job(job)
            else:
                self.report_job_error(sent, msg=f"{news} ", aux_logs=[str(log)])

    return WatchfulExecutor


def title_of(job):
    return job.name if job.is_group() else job_title(job.rule.name, job.wildcards)


def check_cluster():
    """Our trial jobs lack what a profile or the command line adds, so then their refusal proves nothing."""
    stated = [workflow.resource_settings.default_resources or {}, *workflow.resource_settings.overwrite_resources.values()]
    for_sbatch = {*SBATCH_OPTIONS, "slurm_partition", "slurm_extra", "gpu", "gpu_model", "cluster", "clusters", "slurm_cluster"}
    flags = [getattr(workflow.executor_settings, name, None) for name in ("qos", "reservation", "partition_config")]
    is_added_to = any(flags) or any(for_sbatch.intersection(resources) for resources in stated)
    without_traceback(lambda: requests.check_routes(may_be_refused=is_added_to))
