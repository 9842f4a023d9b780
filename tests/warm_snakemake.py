"""The real Snakemake and the real scripts, forked from a process that has made their imports already.

Starting Python and importing torch would otherwise take most of the time of every small run. The workflow's own
forking makes them once for each run: `Project.start` and the manual's commands go that way.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import traceback
from contextlib import nullcontext

_PRELOADED = [
    "snakemake.cli",
    "snakemake.script",
    "spotatlas.engine.fused",
    "spotatlas.engine.kernels.cpu",
    "spotatlas.engine.regression",
    "spotatlas.runtime.execution",
    "spotatlas.runtime.in_process",
    __name__,
]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(_PRELOADED)


def run(arguments, folder, console, timeout):
    """The exit code. All output goes to the file `console`."""
    process = _FORKS.Process(target=_main, args=(arguments, folder, console, dict(os.environ)))
    process.start()
    process.join(timeout)
    if process.is_alive():
        os.killpg(process.pid, 9)
        raise TimeoutError(console.read_text())
    return process.exitcode


def _main(arguments, folder, console, environment):
    from snakemake.cli import main
    from snakemake.script import PythonScript

    from spotatlas.runtime import execution

    os.setsid()
    os.chdir(folder)
    os.environ.update(environment)
    output = os.open(console, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    PythonScript.execute_script, execution.forking_scripts = _fork_script, lambda *_, **__: nullcontext()
    sys.argv = ["snakemake", *arguments]
    main(arguments)


def _fork_script(script, file, edit=False):
    from snakemake.benchmark import benchmarked

    if child := os.fork():
        with benchmarked(child, script.bench_record):
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code:
            raise subprocess.CalledProcessError(code, file)
        return
    code = 1
    try:
        runpy.run_path(file, run_name="__main__")
        code = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(code)  # an orderly exit would wait for Snakemake's threads, which a fork does not have
