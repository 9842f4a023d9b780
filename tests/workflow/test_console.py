"""What a run prints, and how its local jobs end. These go through the workflow's own forking."""

import signal

import psutil
import pytest

from tests.project import Project

pytestmark = pytest.mark.slow

OWN_RULES = """
rule mine:
    input: "results/plan.txt"
    output: "mine.txt"
    log: "logs/mine.log"
    shell: "echo '12:00:00 Warning: it may rain.' > {log}; touch {output}"

rule broken:
    output: "broken.txt"
    shell: "exit 3"

rule endless:
    output: "endless.txt"
    log: "logs/endless.log"
    script: "endless.py"
"""
# The workflow's own jobs can end before a test has seen them begin.
ENDLESS_JOB = """
import time
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    time.sleep(600)
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, n_genes=90).add_section("A", 30)


def test_a_users_own_rules_are_reported_too(project):
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(OWN_RULES)

    console = project.run("mine", detail=())
    assert console.count("30 spots in 1 section") == 1
    assert console.endswith(" mine\nWarning: it may rain.\n")
    assert project.run("plan", detail=()).count("30 spots in 1 section") == 1
    assert "Nothing to be done" in project.run("mine", detail=())
    assert "Error in rule broken:" in project.run("broken", fails=True, detail=())
    assert "nothing.txt" in project.run("nothing.txt", fails=True, detail=())


def test_a_job_that_is_killed_says_so_and_no_process_outlives_the_run(project):
    (project.folder / "endless.py").write_text(ENDLESS_JOB)
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(OWN_RULES)
    process = project.start("endless", detail=())
    project.wait_for(process, "logs/endless.failure")
    (server,) = psutil.Process(process.pid).children()
    (job,) = server.children()
    job.send_signal(signal.SIGKILL)

    console = project.finish(process, fails=True)

    assert console.splitlines()[-1].startswith("The job was killed")
    assert not server.is_running()
