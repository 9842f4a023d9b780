"""Slurm's commands, each with a time limit."""

import os
import subprocess

from spotatlas.core.errors import UserError

PATIENCE_SECONDS = 60
_USERS_DEFAULTS = "SQUEUE_", "SCANCEL_", "SBATCH_WAIT"  # they could hide a job, spare it, or wait for a held one
# sbatch's words when it has surely not taken a job, but may later.
QUEUE_IS_FULL = r"Submit\w*Limit"
NOT_NOW = rf"\w*{QUEUE_IS_FULL}|Unable to contact slurm controller"


class SlurmRefusal(UserError):
    """The command ran, and failed. `words` are its own."""

    def __init__(self, program: str, words: str) -> None:
        super().__init__(f"{program} failed: {words.rstrip('.')}. Check that Slurm is up, and try again.")
        self.words = words


def ask(*command: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_DEFAULTS)}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment, timeout=PATIENCE_SECONDS
        )
    except FileNotFoundError:
        raise UserError(f"{command[0]} was not found. Run on a login node of the cluster, or use --cores N.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} gave no answer in {PATIENCE_SECONDS} seconds. Check that Slurm is up.") from None
    if done.returncode:
        raise SlurmRefusal(command[0], " ".join(done.stderr.split()))
    return done.stdout


def rows(*command: str) -> list[list[str]]:
    """Of a table whose columns are separated by `|`."""
    return [line.split("|") for line in ask(*command, "--noheader").splitlines() if "|" in line]


def rows_of_accounts(*command: str) -> list[list[str]]:
    """None where a site keeps no accounts, or does not show them."""
    try:
        return rows(*command, "--parsable2")
    except UserError:
        return []
