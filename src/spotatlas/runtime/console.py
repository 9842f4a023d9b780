"""What a run prints: the plan, a line for each stage, the progress, and the verdict or the cause of its failure.

Snakemake's own detail stays in its log. `--printshellcmds` or `--verbose` prints that too.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from snakemake.exceptions import WorkflowError
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from spotatlas.core.files import read_json
from spotatlas.core.logs import QUIET
from spotatlas.runtime.jobs import failure_note, failure_of
from spotatlas.runtime.progress_line import ProgressLine

_PLAN, _REPORT, _PILOT, _QC = "results/plan.txt", "results/report.html", "results/pilot/pilot.html", "results/qc.json"
_SOME_JOB_FAILED = "At least one job did not complete successfully."
_ALWAYS_SHOWN = re.compile("Nothing to be done|Terminating processes|Will exit after|Creating conda|Waiting at most")
_NEVER_SHOWN = re.compile(
    rf"Exiting because a job|WorkflowError:\n{_SOME_JOB_FAILED}|Slurm job .* is running\.|You are running snakemake"
)
_WARNING = re.compile(r"^[\d:]+ (?:\[rank \d+\] )?(Warning: .*)\n", re.MULTILINE)


@contextmanager
def reporting(workflow: Any, *, is_local: bool) -> Iterator[None]:
    """With a logger plugin that prints, the console is left to that."""
    handler: Any = next((each for each in logger.handlers if each.name == "DefaultStreamHandler"), None)
    if not handler or workflow.output_settings.quiet:
        yield
        return
    console = _Console(workflow, handler)
    handler.addFilter(console)  # and left there, for the error that Snakemake prints last
    is_over = threading.Event()
    watch = threading.Thread(target=console.watch, args=[is_over], daemon=True)
    watch.start()
    try:
        with patch.dict(os.environ, {QUIET: "1"} if is_local and not console.is_detailed else {}):
            try:
                yield
            finally:
                is_over.set()
                watch.join()
                console.is_running = False
    except WorkflowError as error:
        if _SOME_JOB_FAILED in str(error):
            console.say_failures()
        raise
    console.say_results()


class _Console(logging.Filter):
    """It follows the run through Snakemake's log records, and lets few of them pass."""

    def __init__(self, workflow: Any, handler: Any) -> None:
        self.is_detailed = workflow.output_settings.printshellcmds or workflow.output_settings.verbose
        self.is_running = True
        self._workflow, self._handler, self._progress = workflow, handler, ProgressLine(handler.stream)
        self._lock = threading.RLock()
        self._running: dict[int, Any] = {}
        self._made: set[str] = set()
        self._said: set[str] = set()
        self._errors: list[logging.LogRecord] = []
        self._failures: dict[int, str | logging.LogRecord] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = getattr(record, "event", None), str(record.msg)
        with self._lock:
            self._follow(event, record)
            if _NEVER_SHOWN.match(text):
                return self.is_detailed and self.is_running
            if self.is_detailed:
                return True
            if record.levelno >= logging.ERROR and self.is_running:
                self._errors.append(record)
                return False
            is_snakemakes = re.search(r"/snakemake\w*/", record.pathname) and "/spotatlas/" not in record.pathname
            is_shown = record.levelno >= logging.WARNING or not is_snakemakes or bool(_ALWAYS_SHOWN.match(text))
            if is_shown:
                self._progress.clear()
            return is_shown

    def _follow(self, event: LogEvent | None, record: Any) -> None:
        dag = self._workflow.dag
        if event == LogEvent.JOB_INFO:
            self._start(record.jobid, next(job for job in dag.jobs if dag.jobid(job) == record.jobid))
        elif event == LogEvent.JOB_FINISHED and (job := self._end(record.job_id)):
            self._made.update(job.output)
        elif event == LogEvent.JOB_ERROR and (job := self._end(record.jobid)):
            said = failure_of(Path(job.log[0])) if job.log else None
            self._failures[record.jobid] = f"{job.log[0]} says:\n{said}" if said else record
            if not self.is_detailed:
                self._say(f"{time.strftime('%X')} {' '.join([job.name, *job.wildcards])} failed.")

    def _start(self, number: int, job: Any) -> None:
        self._running[number] = job
        self._failures.pop(number, None)
        for log in job.log:  # an earlier attempt's
            failure_note(Path(log)).unlink(missing_ok=True)
            Path(log).unlink(missing_ok=True)
        if _PLAN in job.input and _PLAN not in self._said:
            self._said.add(_PLAN)
            if job.output:  # the target `plan` prints it itself
                self._say(f"\n{Path(_PLAN).read_text('utf-8')}")
        if job.output and job.name not in self._said and not self.is_detailed:
            self._said.add(job.name)
            summary = re.split(r"(?<=\.)\s", (job.rule.docstring or "").strip())[0]
            self._say(f"{time.strftime('%X')} {job.name}: {summary}".removesuffix(": "))

    def _end(self, number: int) -> Any:
        if job := self._running.pop(number, None):
            self._read_log(job)
        return job

    def watch(self, is_over: threading.Event) -> None:
        while not self.is_detailed and not is_over.wait(1):
            with self._lock:
                logs = {job: self._read_log(job) for job in self._running.values()}
                if first := next(iter(logs), None):
                    stage = [job for job in first.dag.jobs if job.rule is first.rule and first.dag.needrun(job)]
                    n_done = sum(self._made.issuperset(job.output) for job in stage)
                    self._progress.show(first.name, [logs[job] for job in stage if job in logs], n_done, len(stage))
        self._progress.clear()

    def _read_log(self, job: Any) -> str:
        """It also repeats the log's warnings. Those of the jobs before the plan are part of the plan."""
        try:
            text = Path(job.log[0]).read_text("utf-8", errors="replace")
        except (IndexError, OSError):
            return ""
        for warning in _WARNING.findall(text) if _PLAN in job.input and not self.is_detailed else ():
            if warning not in self._said:
                self._said.add(warning)
                self._say(warning, logging.WARNING)
        return text

    def say_results(self) -> None:
        """Only of pages that this run wrote: an older one may be of other inputs."""
        if _PILOT in self._made:
            self._say(f"\nOpen {_PILOT}.")
        if _REPORT in self._made:
            self._say(f"\nOpen {_REPORT}. {verdict(read_json(_QC)['checks'])}")

    def say_failures(self) -> None:
        """Of a job on a cluster, Snakemake says only that it failed. So each job's own message comes last."""
        own = [failure for failure in self._failures.values() if isinstance(failure, str)]
        if not own or len(own) < len(self._failures):
            for record in self._errors:
                self._handler.emit(record)
        for failure in own:
            self._say(f"\n{failure}", logging.ERROR)

    def _say(self, text: str, level: int = logging.INFO) -> None:
        self._progress.clear()
        self._handler.emit(logger.makeRecord(logger.name, level, __file__, 0, text, (), None))


def verdict(checks: list[dict[str, Any]]) -> str:
    flagged = [f"{check['title']} ({check['status']})" for check in checks if check["status"] in ("warn", "fail")]
    unmeasured = [check["title"] for check in checks if check["status"] == "not_measured"]
    passed = "Every check that could be measured passed." if unmeasured else "Every check passed."
    found = f"Read these checks first: {', '.join(flagged)}." if flagged else passed
    return f"{found} Not measured: {', '.join(unmeasured)}." if unmeasured else found
