"""Timers that outlive their purpose. Python waits for them before it exits."""

import threading


def cancel_timers(module: str) -> None:
    """Those that would call a function of this module. A program that embeds the workflow keeps its own."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and getattr(thread.function, "__module__", None) == module:
            thread.cancel()
