"""Timers that outlive their purpose. Python waits for them before it exits."""

import threading

# Named and not imported: a Snakemake that moves it should cost a second, and not the run.
_SCHEDULER = "snakemake.scheduling.job_scheduler"


def cancel_scheduler_timers() -> None:
    """Only Snakemake's. A program that embeds the workflow keeps its own."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and getattr(thread.function, "__module__", None) == _SCHEDULER:
            thread.cancel()
