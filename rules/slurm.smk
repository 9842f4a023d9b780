from spotatlas.runtime.slurm.queue import Ending, QueueWatch, true_ending
from spotatlas.runtime.slurm.site import SBATCH_OPTIONS

LONGEST_PAUSE_SECONDS = 60


def watchful(slurm_executor, run, shortages):
    """The Slurm plugin's executor, with our own watch on the queue.

    The plugin's waits for ever for a job that was pre-empted and not requeued, that sits in a hidden partition, that
    Slurm has forgotten, or that it lost sight of while Slurm did not answer.
    """

    class WatchfulExecutor(slurm_executor):
        def __post_init__(self):
            super().__post_init__()
            self._fallback_account_arg = self._fallback_partition = ""  # Slurm's defaults, and not the plugin's guesses
            self.watch = QueueWatch(self.run_uuid, self.logger.info)
            run.note(job_name=self.run_uuid)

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
            shortest = self.workflow.executor_settings.init_seconds_before_status_checks
            longer = min(1.1 * self.next_seconds_between_status_checks, LONGEST_PAUSE_SECONDS)
            self.next_seconds_between_status_checks = shortest if endings or not titles else max(shortest, longer)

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
