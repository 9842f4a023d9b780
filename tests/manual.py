"""The manual's examples, read from its pages, so that tests run the very words that users copy."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"  # it needs its own data: `make tutorial` runs it
SCVERSE = ROOT / "docs/scverse.md"  # it needs an extra: `make test-scverse` runs it
# Words that tell each block of shell commands from the others, and what runs it.
RUN_BY = {
    "make demo": "make itself",
    "spotatlas init my-atlas": "tests/workflow/test_first_steps.py",
    "snakemake plan": "tests/workflow/test_first_steps.py",
    "on this machine": "tests/slurm/test_profile.py",
    "spotatlas doctor": "tests/slurm/test_profile.py",
    "sbatch": "tests/slurm/test_profile.py",
    "CUDA_VISIBLE_DEVICES": "tests/workflow/test_routes.py",
    "python3 -m venv": "tests/install/test_new_environment.py",
    "--sdm conda": "tests/install/test_new_environment.py",
}


def blocks(page):
    """The language and the text of each example, in order."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, dedent(text)) for language, text in found]


def examples(language):
    pages = [page for page in PAGES if page not in (TUTORIAL, SCVERSE)]
    return [text for page in pages for found, text in blocks(page) if found == language]


def commands(words):
    (block,) = (block for block in examples("sh") if words in block)
    return block


def shell(script, folder, **variables):
    """Run commands as a user who has activated this environment would, and return all that they print."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
