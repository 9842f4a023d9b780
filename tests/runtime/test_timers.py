import threading
from types import SimpleNamespace

from snakemake.scheduling.job_scheduler import JobScheduler

from spotatlas.runtime.timers import cancel_scheduler_timers


def test_only_the_schedulers_timer_is_cancelled():
    before = set(threading.enumerate())
    JobScheduler._schedule_reevalutation(SimpleNamespace(_open_jobs=threading.Semaphore()), 30)
    (schedulers,) = set(threading.enumerate()) - before
    another = threading.Timer(30, print)
    another.start()
    cancel_scheduler_timers()
    assert [timer.finished.is_set() for timer in (schedulers, another)] == [True, False]
    another.cancel()
