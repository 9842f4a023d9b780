"""The most that one job can be given, from what Slurm says of its partitions, nodes and accounts."""

import getpass
import math
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from spotatlas.runtime.slurm.client import ask, rows_of_accounts

Fields = dict[str, str]


class Ceiling(NamedTuple):
    megabytes: float = math.inf
    minutes: float = math.inf
    cpus: float = math.inf


class Placement(NamedTuple):
    """Where Slurm puts a job."""

    partition: str  # or several, between commas
    account: str = ""
    qos: str = ""


def _lowest(*ceilings: Ceiling) -> Ceiling:
    return Ceiling(*map(min, zip(*ceilings, strict=True)))


def _first_stated(*ceilings: Ceiling) -> Ceiling:
    """Of the limits in the accounts, Slurm keeps to the first that is set, and not to the lowest."""
    return Ceiling(*(next(filter(math.isfinite, limits), math.inf) for limits in zip(*ceilings, strict=True)))


def _highest(ceilings: Iterable[Ceiling]) -> Ceiling:
    return Ceiling(*map(max, zip(*ceilings, strict=True)))


@cache
def _show(kind: str) -> list[Fields]:
    lines = ask("scontrol", "--all", "--oneliner", "show", kind).splitlines()
    return [fields for line in lines if (fields := dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)))]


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


def ceiling(placement: Placement, *, gpus: int, model: str | None, constraint: str | None) -> Ceiling:
    """A limit that Slurm does not show is taken to be absent."""

    def of_partition(name: str) -> Ceiling:
        fields, nodes = partitions().get(name, {}), nodes_of(name, gpus=gpus, model=model)
        named = set(re.findall(r"[\w.-]+", constraint or ""))
        featured = [node for node in nodes if named & set(node.get("AvailableFeatures", "").split(","))]
        node = _highest(map(_of_node, featured or nodes))
        stated = Ceiling(
            min(_number(fields.get("MaxMemPerNode", "")), _number(fields.get("MaxMemPerCPU", "")) * node.cpus),
            math.inf if "PartitionTimeLimit" in flags else minutes_in(fields.get("MaxTime", "")),
            _number(fields.get("MaxCPUsPerNode", "")),
        )
        partitions_qos = _of_qos(fields.get("QoS", ""))[0]
        both = (own_qos, partitions_qos) if "OverPartQOS" in flags else (partitions_qos, own_qos)
        return _lowest(node, stated, _first_stated(*both, _of_account(placement.account)))

    own_qos, flags = _of_qos(placement.qos)
    return _highest(map(of_partition, placement.partition.split(",")))


def _of_node(node: Fields) -> Ceiling:
    megabytes = _number(node.get("RealMemory", "")) - int(node.get("MemSpecLimit", 0))
    return Ceiling(megabytes, cpus=_number(node.get("CPUEfctv") or node.get("CPUTot", "")))


@cache
def _accounts(*query: str) -> list[list[str]]:
    return rows_of_accounts("sacctmgr", "show", *query)


def _of_qos(qos: str) -> tuple[Ceiling, str]:
    """With its flags, some of which lift a partition's limits."""
    listed = _accounts("qos", "format=name,flags,maxwall,maxtres")
    return next(((_of_row(*limits), flags) for name, flags, *limits in listed if name == qos), (Ceiling(), ""))


def _of_account(account: str) -> Ceiling:
    own = _accounts("association", f"user={getpass.getuser()}", "format=account,maxwall,maxtres")
    return _highest(_of_row(*limits) for name, *limits in own if name == account)


def _of_row(wall: str, resources: str) -> Ceiling:
    most = dict(re.findall(r"([\w/:]+)=([^,]+)", resources))
    return Ceiling(_number(most.get("mem", "")), minutes_in(wall), _number(most.get("cpu", "")))


def _number(text: str) -> float:
    """A count, or a size in MiB. Slurm writes 0, UNLIMITED or nothing for no limit."""
    found = re.fullmatch(r"([\d.]+)([MGTP]?)", text)
    return (found and math.floor(float(found[1]) * 1024 ** "MGTP".index(found[2]))) or math.inf


def minutes_in(limit: str) -> float:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", limit)
    return (found and (int(found[1] or 0) * 24 + int(found[2])) * 60 + int(found[3])) or math.inf
