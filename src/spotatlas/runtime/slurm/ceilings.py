"""The most that one job can be given, from what Slurm says of its partitions, nodes and accounts."""

import getpass
import math
import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from spotatlas.runtime.slurm.client import SlurmRefusal, ask, rows, rows_of_accounts

Fields = dict[str, str]
_FOR_ONE_JOB = "maxtres", "maxtrespernode"
_FOR_ALL_JOBS = "grptres", "maxtresperuser", "maxtresperaccount"  # only a QOS has the last two
_SCOPES = *_FOR_ONE_JOB, *_FOR_ALL_JOBS
UNCOUNTED_MEGABYTES = 1  # what a node has where Slurm was not told of its memory


class Ceiling(NamedTuple):
    megabytes: float = math.inf
    minutes: float = math.inf
    cpus: float = math.inf
    gpus: float = math.inf


class Placement(NamedTuple):
    """Where Slurm puts a job."""

    partition: str  # or several, between commas
    account: str = ""
    qos: str = ""


class OwnJob(NamedTuple):
    """The Slurm job that Snakemake itself runs in, if any. Its other jobs can never have what that one holds."""

    node: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    resources: str = ""  # as in cpu=1,mem=2G,gres/gpu=1


def own_job() -> OwnJob:
    """Ask before the Slurm plugin starts, as it drops these variables."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return OwnJob()
    try:
        listed = rows("squeue", f"--jobs={job}", "--states=R", "--Format=Partition:|,Account:|,QOS:|,tres-alloc:")
    except SlurmRefusal:  # a terminal can outlive the job that it began in
        return OwnJob()
    return next((OwnJob(os.environ.get("SLURMD_NODENAME"), *row) for row in listed), OwnJob())


def _lowest(*ceilings: Ceiling) -> Ceiling:
    return Ceiling(*map(min, zip(*ceilings, strict=True)))


def _first_stated(*ceilings: Ceiling) -> Ceiling:
    """Of the accounts' limits of one scope, Slurm keeps to the first that is set, and not to the lowest."""
    return Ceiling(*(next(filter(math.isfinite, limits), math.inf) for limits in zip(*ceilings, strict=True)))


def _highest(ceilings: Iterable[Ceiling]) -> Ceiling:
    return Ceiling(*map(max, zip(*ceilings, strict=True)))


@cache
def _show(kind: str) -> list[Fields]:
    """Nothing where the site keeps them private."""
    try:
        lines = ask("scontrol", "--all", "--oneliner", "show", kind).splitlines()
    except SlurmRefusal as refusal:
        if "denied" in refusal.words:
            return []
        raise
    return [fields for line in lines if (fields := dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)))]


@cache
def _site() -> Fields:
    return dict(re.findall(r"^(\w+) += (\S*)", ask("scontrol", "show", "config"), re.MULTILINE))


def partitions() -> dict[str, Fields]:
    """Hidden ones too."""
    return {fields["PartitionName"]: fields for fields in _show("partition")}


def nodes_of(partition: str, *, gpus: int = 0, model: str | None = None) -> list[Fields]:
    members = [node for node in _show("node") if partition in node.get("Partitions", "").split(",")]
    return [node for node in members if count_gpus(node.get("Gres", ""), model) >= gpus]


def count_gpus(gres: str, model: str | None) -> int:
    """In a list such as `gpu:a100:4(S:0-1),gpu:1g.10gb:7,shard:8`."""
    kinds = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=$|[,(])", gres)
    return sum(int(count) for kind, count in kinds if not model or kind.lower() == model.lower())


def ceiling(placement: Placement, *, gpus: int, model: str | None, constraint: str | None, own: OwnJob) -> Ceiling:
    """A limit that Slurm does not show is taken to be absent."""

    def of_partition(name: str) -> Ceiling:
        fields, nodes = partitions().get(name, {}), nodes_of(name, gpus=gpus, model=model)
        named = set(re.findall(r"[\w.-]+", constraint or ""))
        featured = [node for node in nodes if named & set(node.get("AvailableFeatures", "").split(","))]
        node = _highest(_of_node(node, own) for node in featured or nodes)
        stated = Ceiling(
            minutes=math.inf if "PartitionTimeLimit" in flags else minutes_in(fields.get("MaxTime", "")),
            cpus=_number(fields.get("MaxCPUsPerNode", "")),
        )
        partitions_qos = _of_qos(fields.get("QoS", ""), own)[0]
        both = (jobs_qos, partitions_qos) if "OverPartQOS" in flags else (partitions_qos, jobs_qos)
        is_enforced = "limits" in _site().get("AccountingStorageEnforce", "")
        by_scope = map(_first_stated, *both, _of_account(placement.account, own)) if is_enforced else ()
        most = _lowest(node, stated, *by_scope)
        return _lowest(most, _of_memory_rule(fields, most.cpus))

    jobs_qos, flags = _of_qos(placement.qos, own)
    return _highest(map(of_partition, placement.partition.split(",")))


def _of_memory_rule(partition: Fields, cpus: float) -> Ceiling:
    """A partition without a rule of its own shows none, and has the site's."""
    has_own = "MaxMemPerCPU" in partition or math.isfinite(_number(partition.get("MaxMemPerNode", "")))
    rule = partition if has_own else _site()
    return Ceiling(min(_number(rule.get("MaxMemPerNode", "")), _number(rule.get("MaxMemPerCPU", "")) * cpus))


def _beside(own: OwnJob, whole: Ceiling) -> Ceiling:
    held = _of_resources(own.resources)
    if whole.megabytes <= UNCOUNTED_MEGABYTES:
        held = held._replace(megabytes=0)
    return Ceiling(*(most - taken if math.isfinite(taken) else most for most, taken in zip(whole, held, strict=True)))


def _of_node(node: Fields, own: OwnJob) -> Ceiling:
    megabytes = _number(node.get("RealMemory", "")) - int(node.get("MemSpecLimit", 0))
    whole = Ceiling(megabytes, cpus=_number(node.get("CPUEfctv") or node.get("CPUTot", "")))
    return _beside(own, whole) if node["NodeName"] == own.node else whole


@cache
def _accounts(*query: str) -> list[list[str]]:
    return rows_of_accounts("sacctmgr", "show", *query)


def _of_qos(qos: str, own: OwnJob) -> tuple[list[Ceiling], str]:
    """With its flags, some of which lift a partition's limits."""
    listed = _accounts("qos", f"format=name,flags,maxwall,{','.join(_SCOPES)}")
    flags, *limits = next((row for name, *row in listed if name == qos), ["", ""])
    is_shared = qos in (own.qos, partitions().get(own.partition or "", {}).get("QoS"))
    return _by_scope(own if is_shared else OwnJob(), *limits), flags


def _of_account(account: str, own: OwnJob) -> list[Ceiling]:
    listed = _accounts("association", f"user={getpass.getuser()}", f"format=account,maxwall,{','.join(_SCOPES[:3])}")
    found = [limits for name, *limits in listed if name == account] or [[""]]
    each = [_by_scope(own if account == own.account else OwnJob(), *limits) for limits in found]
    return [_highest(scope) for scope in zip(*each, strict=True)]


def _by_scope(own: OwnJob, wall: str, *resources: str) -> list[Ceiling]:
    ceilings = []
    for scope, listed in zip_longest(_SCOPES, resources, fillvalue=""):
        whole = _of_resources(listed)._replace(minutes=minutes_in(wall))
        ceilings.append(_beside(own, whole) if scope in _FOR_ALL_JOBS else whole)
    return ceilings


def _of_resources(listed: str) -> Ceiling:
    named = dict(re.findall(r"([\w/:]+)=([^,\s]+)", listed))
    gpus = float(named.get("gres/gpu", math.inf))  # here 0 is a limit
    return Ceiling(_number(named.get("mem", "")), cpus=_number(named.get("cpu", "")), gpus=gpus)


def _number(text: str) -> float:
    """A count, or a size in MiB. Slurm writes 0, UNLIMITED or nothing for no limit."""
    found = re.fullmatch(r"([\d.]+)([MGTP]?)", text)
    return (found and math.floor(float(found[1]) * 1024 ** "MGTP".index(found[2]))) or math.inf


def minutes_in(limit: str) -> float:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", limit)
    return (found and (int(found[1] or 0) * 24 + int(found[2])) * 60 + int(found[3])) or math.inf
