"""`spotatlas doctor`: will a run work here?"""

import getpass
import math
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from spotatlas.config import Settings, parse_settings
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json
from spotatlas.core.messages import choices
from spotatlas.core.units import GIB, MIB
from spotatlas.runtime.jobs import failure_of
from spotatlas.runtime.slurm.ceilings import nodes_of, partitions
from spotatlas.runtime.slurm.client import ask, rows_of_accounts
from spotatlas.runtime.slurm.site import Route

CONFIG = Path("config/config.yaml")
_FINDINGS, _PROBE_LOG, _SNAKEMAKE_LOG = Path("results/work/probe.json"), Path("logs/probe.log"), Path("logs/doctor.log")


def examine(*, gpu: bool, profile: str | None = None) -> Iterator[tuple[bool, str]]:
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
        yield _attempt("Account", lambda: _accounts(settings))
        for name, gpus in {"CPU jobs": 0, "Training jobs": settings.requested_gpus}.items():
            yield _attempt(name, partial(_route, Route(settings.cluster, gpus)))
    else:
        yield True, "Slurm: not found here, so run with --cores N or --profile local-gpu"
    if gpu:
        yield from _probe(profile or ("slurm-gpu" if has_slurm else "local-gpu"), has_slurm=has_slurm)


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


def _partitions(settings: Settings) -> str:
    if not (known := partitions()):
        return "this site does not show them"
    for key in ("partition", "gpu_partition"):
        for name in filter(None, (getattr(settings.cluster, key) or "").split(",")):
            if name not in known:
                raise UserError(f"{CONFIG}: Slurm does not have the cluster.{key} '{name}'. {choices(name, known)}")
            if key == "gpu_partition" and nodes_of(name) and not nodes_of(name, gpus=1):
                raise UserError(f"{CONFIG}: the cluster.gpu_partition '{name}' has no GPUs. See `sinfo -o '%P %G'`.")
    if not any(map(nodes_of, known)):
        return f"{len(known)}, whose nodes this site does not show"
    return f"{', '.join(name for name in known if nodes_of(name, gpus=1)) or 'none'} with GPUs, of {len(known)}"


def _accounts(settings: Settings) -> str:
    listed = rows_of_accounts("sacctmgr", "show", "association", f"user={getpass.getuser()}", "format=account,user")
    own = sorted({account for account, _ in listed})
    for key in ("account", "gpu_account"):
        if (account := getattr(settings.cluster, key)) and own and account.lower() not in own:
            raise UserError(f"{CONFIG}: the cluster.{key} '{account}' is not yours. Use one of {', '.join(own)}.")
    return f"yours are {', '.join(own) or 'not known to Slurm'}"


def _route(route: Route) -> str:
    placement = route.placement()
    ceiling = route.ceiling(placement)
    where = ", ".join(f"{name} {value}" for name, value in placement._asdict().items() if value not in ("", "(null)"))
    limits = {"GiB": ceiling.megabytes * MIB / GIB, "minutes": ceiling.minutes}
    most = " and ".join(f"{value:,.0f} {unit}" for unit, value in limits.items() if 1 <= value < math.inf)
    return f"Slurm takes them ({where})" + (f", with up to {most}" if most else "")


def _probe(profile: str, *, has_slurm: bool) -> Iterator[tuple[bool, str]]:
    facts = {name: version(name) for name in ("spotatlas", "snakemake", "snakemake-executor-plugin-slurm")}
    if has_slurm:
        with suppress(UserError):
            facts["Slurm"] = ask("sinfo", "--version").split()[-1]
    try:
        _send_probe(profile)
        said = read_json(_FINDINGS)
    except UserError as error:
        said = {"node": {}, "findings": [("Job", False, str(error))]}
    for name, passed, finding in said["findings"]:
        yield passed, f"{name}: {finding}"
    parts = [f"{name} {value}" for name, value in (facts | said["node"]).items()]
    for name, passed, finding in said["findings"]:
        parts.append(f"{name} {finding if passed and name == 'Device' else 'ok' if passed else 'FAILED'}")
    yield True, f"For a bug report: {'; '.join(parts)}"


def _send_probe(profile: str) -> None:
    """As a rule of the workflow, so that it is asked for exactly as a fit is. A run may be going on beside it."""
    for old in (_FINDINGS, _PROBE_LOG):
        old.unlink(missing_ok=True)
    _SNAKEMAKE_LOG.parent.mkdir(exist_ok=True)
    print(f"     Sending a job through the profile {profile}. Ctrl-C cancels it.", flush=True)
    options = "--profile", profile, "--retries", "0", "--nolock", "--no-hooks", "--nocolor", "-p"
    command = [sys.executable, "-m", "snakemake", "probe", *options]
    with (
        _SNAKEMAKE_LOG.open("w", encoding="utf-8") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as snakemake,
    ):
        try:
            for line in snakemake.stdout or ():
                log.write(line)
                if line.startswith(("Slurm job ", "Waiting ")):
                    print("    ", line, end="", flush=True)
        except KeyboardInterrupt:  # it reaches Snakemake too, which needs a moment to cancel the job
            log.write(snakemake.communicate()[0])
            raise UserError("It was cancelled.") from None
    if snakemake.returncode:
        said = _SNAKEMAKE_LOG.read_text("utf-8")
        causes = re.findall(
            r"SLURM sbatch failed.*|Slurm job \d+ \(probe\) (?!is |waits )[^.]*\.|config/config.yaml: .*", said
        )
        cause = (_PROBE_LOG.exists() and failure_of(_PROBE_LOG)) or next(iter(causes), said.strip()[-500:])
        raise UserError(f"{cause} {_SNAKEMAKE_LOG} has all that Snakemake said.")
