"""Each of Snakemake's executors reads its own resources to find out where a job goes and how many GPUs it gets."""

import shlex

from spotatlas.config.cluster import Cluster

Resources = dict[str, int | str]
NAMED_EXECUTORS = "slurm", "lsf", "sge", "htcondor", "kubernetes"


def executor_resources(executor: str, cluster: Cluster, gpus: int) -> Resources:
    if executor == "slurm":
        return slurm_resources(cluster, gpus)
    own: dict[str, Resources] = {
        "lsf": {"lsf_extra": f"-gpu num={gpus}"},
        "sge": {"sge_extra": f"-l gpu={gpus}"},
        "htcondor": {"request_gpus": gpus},
        "kubernetes": {"gpu": gpus, "gpu_manufacturer": "nvidia"},
    }
    return own.get(executor, {"gpu": gpus}) if gpus else {}


def slurm_resources(cluster: Cluster, gpus: int) -> Resources:
    """Without those that the config leaves open, which a profile may then set."""
    resources: dict[str, int | str | None] = {
        "slurm_account": cluster.account,
        "slurm_partition": cluster.partition,
        "qos": cluster.qos,
        "slurm_extra": shlex.join(cluster.sbatch_arguments),
    }
    if gpus:
        resources |= {
            "slurm_account": cluster.gpu_account or cluster.account,
            "slurm_partition": cluster.gpu_partition,
            "qos": cluster.gpu_qos or cluster.qos,
            "constraint": cluster.constraint,
            "nodes": 1,  # or two GPUs may be on two nodes
        }
        if cluster.gpu_request == "gres":
            resources["gres"] = ":".join(filter(None, ["gpu", cluster.gpu_model, str(gpus)]))
        else:
            resources |= {"gpu": gpus, "gpu_model": cluster.gpu_model}
    return {name: value for name, value in resources.items() if value}
