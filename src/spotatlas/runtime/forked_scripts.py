"""Run a local job's script as a fork of one process that has made the imports, which take most of a small job's time.

This file is also that process. multiprocessing's fork server would import the user's main script in every job.
"""

import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

_FOR_EVERY_JOB = "snakemake.iocontainers", "snakemake.logging", "spotatlas.runtime.jobs", "spotatlas.plan.build"
_FOR_AN_ATLAS = "numba", "anndata", "spotatlas.runtime.in_process"  # imported while no job waits
_THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


@contextmanager
def forking_scripts(workflow: Any, *, needs_torch: bool) -> Iterator[None]:
    """Only for scripts of ours that run in this environment."""
    from snakemake.benchmark import benchmarked
    from snakemake.script import PythonScript

    execute, starting = PythonScript.execute_script, threading.Lock()
    requests, served = socket.socketpair(type=socket.SOCK_SEQPACKET)
    servers: list[subprocess.Popen[bytes]] = []

    def forked(script: Any, file: str, edit: bool = False) -> None:
        is_elsewhere = script.conda_env or script.container_img or script.env_modules or script.shadow_dir
        if is_elsewhere or "spotatlas.runtime.jobs" not in script.source:
            return execute(script, file, edit)
        with starting:
            if not servers:
                makes_atlas = any(job.name == "merge" for job in workflow.dag.needrun_jobs())
                later = [*_FOR_AN_ATLAS, *["torch"] * needs_torch] if makes_atlas else []
                command = [sys.executable, "-P", "-m", __name__, *later]
                servers.append(subprocess.Popen(command, stdin=served.fileno()))
                served.close()
        answers, answering = os.pipe()
        request = {"file": file, "threads": script.threads, "tmpdir": script.resources.get("tmpdir")}
        with os.fdopen(answers) as answer:
            try:
                socket.send_fds(requests, [json.dumps(request).encode()], [answering])
            finally:
                os.close(answering)
            with benchmarked(int(answer.readline() or 0) or False, script.bench_record):
                if answer.readline() != "finished\n":
                    raise subprocess.CalledProcessError(1, file)
        return None

    try:
        with requests, served, patch.object(PythonScript, "execute_script", forked):
            yield
    finally:
        for server in servers:
            server.wait()


def _serve() -> tuple[dict[str, Any], int]:
    """It returns only in a fork, with that one's request and the pipe for its answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, imports = socket.socket(fileno=0), sys.argv[1:]
    for name in _FOR_EVERY_JOB:
        import_module(name)
    while True:
        while imports and not select.select([requests], [], [], 0)[0]:
            import_module(imports.pop(0))
        request, pipes, *_ = socket.recv_fds(requests, 2**16, 1)
        with suppress(ChildProcessError):  # collect the jobs that have ended, and at last all
            while os.waitpid(-1, os.WNOHANG if request else 0)[0]:
                pass
        if not request:  # the run is over
            os._exit(0)
        # Python warns of other threads. They are the libraries' idle pools, which are made anew in a fork.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            is_job = os.fork() == 0
        if is_job:
            requests.close()
            os.open(os.devnull, os.O_RDONLY)  # as the new stdin
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return json.loads(request), pipes[0]
        os.close(pipes[0])


def _run(request: dict[str, Any], answers: int) -> None:
    os.set_inheritable(answers, False)
    os.write(answers, f"{os.getpid()}\n".encode())
    os.environ.update(dict.fromkeys(_THREADS, str(request["threads"])))
    if request["tmpdir"]:
        os.environ["TMPDIR"] = tempfile.tempdir = request["tmpdir"]
    threadpool_limits(request["threads"])
    try:
        runpy.run_path(request["file"], run_name="__main__")
    except KeyboardInterrupt:
        sys.exit(1)
    print(end="", flush=True)
    os.write(answers, b"finished\n")
    os._exit(0)  # taking the libraries apart would cost the next job time


if __name__ == "__main__":
    _run(*_serve())
