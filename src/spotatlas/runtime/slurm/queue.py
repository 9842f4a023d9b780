"""How a run's jobs are doing."""

import re
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from spotatlas.core.errors import UserError
from spotatlas.runtime.slurm.client import rows, rows_of_accounts


class Ending(Enum):
    COMPLETED = "finished"
    PREEMPTED = "had to make way for a more urgent job"
    OUT_OF_MEMORY = "ran out of memory"
    TIMEOUT = "ran out of time"
    CANCELLED = "was cancelled"
    FAILED = "failed"
    NODE_FAIL = "lost its node"
    BOOT_FAIL = "was given a node that did not start"
    DEADLINE = "missed its deadline"
    FORGOTTEN = "is no longer known to Slurm"


# Memory is often found to be short in a job's step, or by polling. Slurm then says so only in the job's log.
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill|: Out Of Memory|[Ee]xceeded (\w+ )?memory limit|\b(_Array)?MemoryError")
_ADVICE = {
    r"TimeLimit|MaxWall": "It asks for more time than is allowed: stop Snakemake, and set cluster.max_minutes.",
    r"MaxMem\w*Per(Job|Node)|MaxMemPerLimit": "It asks for more memory than is allowed: set cluster.max_memory_gb.",
    r"QOSMin": "Its QOS takes only larger jobs, or only jobs with a GPU: check cluster.partition and cluster.qos.",
    r"Held": "It will not start until it is released.",
    r"PartitionConfig": "It may ask for more than its partition has: see cluster.max_minutes and max_memory_gb.",
    r"NotAllowed|Invalid|BadConstraints": "It may never start: check the keys under cluster:.",
}


class QueuedJob(NamedTuple):
    state: str
    reason: str = "None"
    nodes: str = ""

    @property
    def ending(self) -> Ending | None:
        return Ending.__members__.get(self.state)

    def __str__(self) -> str:
        if self.state != "PENDING":
            return f"is {self.state.lower()}."
        advice = [advice for pattern, advice in _ADVICE.items() if re.search(pattern, self.reason)]
        return " ".join([f"waits in the queue (Slurm's reason: {self.reason}).", *advice])


def queued(name: str) -> dict[str, QueuedJob]:
    """By id, with the jobs that ended a moment ago and those of hidden partitions."""
    listed = rows("squeue", "--all", "--array", "--states=all", f"--name={name}", "--format=%i|%N|%T|%r")
    return {job: QueuedJob(state, reason, nodes) for job, nodes, state, reason, *_ in listed}


def is_over(job: str) -> bool:
    """False if Slurm cannot tell."""
    try:
        return all(QueuedJob(state).ending for _, state in rows("squeue", f"--jobs={job}", "--format=%i|%T"))
    except UserError as error:
        return "Invalid job id" in str(error)


class QueueWatch:
    """Follows the jobs of one name, and says what each waits for whenever that changes."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self._name, self._say, self._since = name, say, datetime.now() - timedelta(days=1)
        self._last_said: dict[str, str] = {}
        self._missed: set[str] = set()
        self.nodes: dict[str, str] = {}  # where each job last ran

    def endings(self, jobs: dict[str, str]) -> dict[str, Ending]:
        """Of those that have ended. `jobs` has a title for each id."""
        try:
            found = queued(self._name)
        except UserError as error:
            self.say_once("", f"Waiting for Slurm to answer; the jobs go on meanwhile. {error}")
            return {}
        self._last_said.pop("", None)
        found = self._from_accounts(jobs.keys() - found.keys()) | found
        self.nodes |= {job: each.nodes for job, each in found.items() if each.nodes not in ("", "None assigned")}
        # One miss may be a job that has not reached the accounts yet.
        missed_before, self._missed = self._missed, jobs.keys() - found.keys()
        endings = dict.fromkeys(self._missed & missed_before, Ending.FORGOTTEN)
        for job in jobs.keys() & found.keys():
            if ending := found[job].ending:
                endings[job] = ending
            elif found[job][:2] != ("PENDING", "None") and found[job].state != "COMPLETING":
                self.say_once(job, f"Slurm job {job} ({jobs[job]}) {found[job]}")
        return endings

    def _from_accounts(self, jobs: Collection[str]) -> dict[str, QueuedJob]:
        """squeue forgets a job MinJobAge after its end, and does not see another cluster's."""
        if not jobs:
            return {}
        which = "--allocations", "--allclusters", f"--name={self._name}", f"--starttime={self._since:%Y-%m-%d}"
        listed = rows_of_accounts("sacct", *which, "--format=JobID,NodeList,State")
        # A state may be "CANCELLED by 1001".
        return {job: QueuedJob(state.split()[0], nodes=nodes) for job, nodes, state in listed}

    def say_once(self, topic: str, news: str) -> None:
        if self._last_said.get(topic) != news:
            self._last_said[topic] = news
            self._say(news)


def true_ending(ending: Ending, log: Path) -> Ending:
    may_hide_memory = ending in (Ending.FAILED, Ending.CANCELLED, Ending.FORGOTTEN) and log.exists()
    return (
        Ending.OUT_OF_MEMORY if may_hide_memory and _OUT_OF_MEMORY.search(log.read_text(errors="replace")) else ending
    )
