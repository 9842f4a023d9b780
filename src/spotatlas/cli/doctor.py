"""`spotatlas doctor`: will a run work here?"""

import getpass
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from spotatlas.config import Settings, parse_settings
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices
from spotatlas.runtime.resources import Requests
from spotatlas.runtime.slurm import partitions

CONFIG = Path("config/config.yaml")


def examine(*, gpu: bool) -> Iterator[tuple[bool, str]]:
    """Whether each check passed, and what it found."""
    yield _attempt("Versions", _versions)
    try:
        settings = _settings()
    except UserError as error:
        yield False, f"Config: {error}"
        return
    yield True, f"Config: {CONFIG} is valid"
    has_slurm = bool(shutil.which("sinfo"))
    if has_slurm:
        yield _attempt("Partitions", lambda: _partitions(settings))
        yield _attempt("Account", lambda: _account(settings.cluster.account))
    else:
        yield True, "Slurm: not found here, so run with --cores N or --profile local-gpu"
    if gpu:
        yield _attempt("Training job", lambda: _probe(settings, under_slurm=has_slurm))


def _attempt(name: str, check: Callable[[], str]) -> tuple[bool, str]:
    try:
        return True, f"{name}: {check()}"
    except UserError as error:
        return False, f"{name}: {error}"


def _versions() -> str:
    problems = []
    for needed in map(Requirement, requires("spotatlas") or []):
        if needed.marker:
            continue
        try:
            found = version(needed.name)
        except PackageNotFoundError:
            found = None
        if not found or not needed.specifier.contains(found, prereleases=True):
            problems.append(f"{needed.name} is {found or 'missing'}. Run: pip install '{needed}'")
    if problems:
        raise UserError(*problems)
    return ", ".join(f"{name} {version(name)}" for name in ("spotatlas", "snakemake", "cell2location", "torch"))


def _settings() -> Settings:
    if not CONFIG.is_file():
        raise UserError(f"{CONFIG} does not exist. Run this in a project folder; `spotatlas init DIR` makes one.")
    try:
        config = yaml.safe_load(CONFIG.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{CONFIG} is not valid YAML. Indent with spaces, and quote odd text.\n{error}") from None
    return parse_settings(config if isinstance(config, dict) else {})


def _training_partition(settings: Settings) -> str | None:
    return Requests(settings, under_slurm=lambda: True, submitting=lambda: True).training_partition()


def _partitions(settings: Settings) -> str:
    has_gpus = {name.removesuffix("*"): has for name, has in partitions().items()}
    for key in ("partition", "gpu_partition"):
        for name in filter(None, (getattr(settings.cluster, key) or "").split(",")):
            if name not in has_gpus:
                raise UserError(f"{CONFIG}: Slurm does not have the cluster.{key} '{name}'. {choices(name, has_gpus)}")
            if key == "gpu_partition" and not has_gpus[name]:
                raise UserError(f"{CONFIG}: the cluster.gpu_partition '{name}' has no GPUs. See `sinfo -o '%P %G'`.")
    training, others = (name or "the default" for name in (_training_partition(settings), settings.cluster.partition))
    return f"training goes to {training}, and other jobs to {others}"


def _account(account: str | None) -> str:
    query = [
        "sacctmgr",
        "--noheader",
        "--parsable2",
        "show",
        "association",
        f"user={getpass.getuser()}",
        "format=account",
    ]
    accounts = (
        set(subprocess.run(query, capture_output=True, text=True).stdout.split()) if shutil.which(query[0]) else set()
    )
    if account and accounts and account.lower() not in accounts:
        raise UserError(
            f"{CONFIG}: the cluster.account '{account}' is not yours. Use one of {', '.join(sorted(accounts))}."
        )
    return f"{account or 'not set'}; yours are {', '.join(sorted(accounts)) or 'not known to Slurm'}"


def _probe(settings: Settings, *, under_slurm: bool) -> str:
    command = [sys.executable, "-m", "spotatlas.engine.probe", settings.mapping.device]
    if under_slurm:
        cluster = settings.cluster
        options = {
            "account": cluster.account,
            "partition": _training_partition(settings),
            "constraint": cluster.constraint,
            "gpus": f"{cluster.gpu_model}:1" if cluster.gpu_model else "1",
        }
        given = [f"--{name}={value}" for name, value in options.items() if value]
        command = [
            "srun",
            "--job-name=spotatlas-doctor",
            "--nodes=1",
            "--ntasks=1",
            "--time=10",
            "--mem=4G",
            *given,
            *command,
        ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stderr.strip())
    return "\n".join([done.stdout.strip(), *(line for line in done.stderr.splitlines() if "Triton" in line)])
