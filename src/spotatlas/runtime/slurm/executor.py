"""The Slurm plugin's executor, with our own watch on the queue.

The plugin's waits for ever for a job that was pre-empted and not requeued, that sits in a hidden partition, that Slurm
has forgotten, or that it lost sight of while Slurm did not answer. It also counts a full queue as a job's failure.
"""

import os
import re
import shlex
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import snakemake_executor_plugin_slurm as plugin

from spotatlas.runtime.requests import Shortages, job_title
from spotatlas.runtime.slurm.client import NOT_NOW
from spotatlas.runtime.slurm.queue import Ending, QueueWatch, true_ending
from spotatlas.runtime.takeover import RunRecord

_LONGEST_PAUSE_SECONDS = 60


@contextmanager
def watchful_executor(run: RunRecord, shortages: Shortages) -> Iterator[type]:
    state = {
        "run": run,
        "shortages": shortages,
        # Inside a job, the plugin drops every SLURM_* variable.
        "where_slurm_is": {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")},
        "unsent": deque(),
        "lost_nodes": (lost_nodes := set[str]()),
        "times_before": {},
    }
    submit_command = plugin.get_submit_command

    def avoiding_lost_nodes(*arguments: Any, **options: Any) -> str:
        """sbatch heeds only its last --exclude, so the user's is repeated."""
        command = submit_command(*arguments, **options)
        named = re.findall(r"\s'?(?:--exclude|-x)[= ]'?([^\s']+)", command)[-1:]
        return f"{command} --exclude={shlex.quote(','.join([*named, *sorted(lost_nodes)]))}" if lost_nodes else command

    with patch.object(plugin, "get_submit_command", avoiding_lost_nodes):
        yield type("WatchfulExecutor", (_WatchfulExecutor,), state)


class _WatchfulExecutor(plugin.Executor):
    """Its state is its class's, as the watch begins before `__post_init__`."""

    run: RunRecord
    shortages: Shortages
    where_slurm_is: dict[str, str]
    unsent: deque[Any]
    lost_nodes: set[str]
    times_before: dict[Any, list[int | None]]  # of the outputs of each job that has been sent, and not seen to end

    def __post_init__(self) -> None:
        os.environ.update(self.where_slurm_is)
        os.environ.pop("SBATCH_WAIT", None)  # sbatch would wait for the job, and say nothing
        super().__post_init__()
        self._fallback_partition = ""  # Slurm's default, and not the plugin's guess
        self.watch = QueueWatch(self.run_uuid, self.logger.info)
        self.run.note(job_name=self.run_uuid)

    def additional_general_args(self) -> str:
        """Not through srun, which the plugin calls without SLURM_CONF, and which fails in a grace time."""
        return "--executor local"

    def get_account_arg(self, job: Any) -> Iterator[str]:
        """sbatch checks it. The plugin would guess one, and ask the accounts before every job."""
        account = job.resources.get("slurm_account")
        yield f" -A {shlex.quote(str(account))}" if account else ""

    def report_job_error(self, job_info: Any, msg: str | None = None, **more: Any) -> None:
        if not job_info.external_jobid and (cause := re.search(NOT_NOW, msg or "")):
            self.unsent.append(job_info.job)
            title = _title(job_info.job)
            self.watch.say_once(title, f"Waiting until Slurm takes {title} (Slurm's reason: {cause[0]}).")
        elif not job_info.external_jobid and self.lost_nodes:  # no other node may suit it
            self.lost_nodes.clear()
            self.unsent.append(job_info.job)
        else:
            super().report_job_error(job_info, msg, **more)

    def run_job_pre(self, job: Any) -> None:
        super().run_job_pre(job)
        self.times_before[job] = _output_times(job)
        self.run.has_unseen_jobs = True

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        titles = {sent.external_jobid: _title(sent.job) for sent in active_jobs}
        endings = self.watch.endings(titles) if titles else {}
        for sent in active_jobs:
            if sent.external_jobid in endings:
                self._act_on(sent, endings[sent.external_jobid])
            else:
                yield sent
        self._send_unsent()
        is_waiting = (titles or self.unsent) and not endings
        shortest = self.workflow.executor_settings.init_seconds_before_status_checks
        longer = min(1.1 * self.next_seconds_between_status_checks, _LONGEST_PAUSE_SECONDS)
        self.next_seconds_between_status_checks: float = max(shortest, longer) if is_waiting else shortest

    def handle_job_success(self, job: Any) -> None:
        super().handle_job_success(job)
        self._note_seen(job)

    def handle_job_error(self, job: Any) -> None:
        super().handle_job_error(job)
        self._note_seen(job)

    def _note_seen(self, job: Any) -> None:
        self.times_before.pop(job, None)
        self.run.has_unseen_jobs = bool(self.times_before)

    def _send_unsent(self) -> None:
        """Up to the first that is refused again."""
        for _ in range(len(self.unsent)):
            job = self.unsent.popleft()
            self.run_job(job)
            if job in list(self.unsent):
                break

    def _act_on(self, sent: Any, ending: Ending) -> None:
        job, log = sent.job, sent.aux["slurm_logfile"]
        times = zip(_output_times(job), self.times_before[job], strict=True)
        if ending == Ending.FORGOTTEN and all(now not in (None, before) for now, before in times):
            ending = Ending.COMPLETED
        ending = true_ending(ending, log)
        self.shortages.note(_title(job), ending)
        news = f"Slurm job {sent.external_jobid} ({_title(job)}) {ending.value}."
        if ending in (Ending.NODE_FAIL, Ending.BOOT_FAIL) and (node := self.watch.nodes.get(sent.external_jobid)):
            self.lost_nodes.add(node)
            news += f" Later jobs avoid {node}, if they can."
        if ending == Ending.COMPLETED:
            self.report_job_success(sent)
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
        elif ending == Ending.PREEMPTED:  # no fault of the job's, so it does not count as an attempt
            self.logger.info(f"{news} It is sent again.")
            self.run_job(job)
        else:
            self.logger.info(news)
            self.report_job_error(sent, msg=f"{news} ", aux_logs=[str(log)])


def _title(job: Any) -> str:
    return job.name if job.is_group() else job_title(job.rule.name, job.wildcards)


def _output_times(job: Any) -> list[int | None]:
    return [Path(path).stat().st_mtime_ns if Path(path).exists() else None for path in job.output]
