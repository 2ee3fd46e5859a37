"""The supervisor tells a worker that hangs from one that is only busy."""

import signal
import time

import psutil

from fitd.http import supervisor


def test_a_worker_is_killed_only_once_its_heart_has_stopped():
    worker = supervisor._WorkerProcess(time.sleep, 600)
    try:
        for _ in range(2):
            for _ in range(supervisor._MOST_MISSED_BEATS):
                worker.kill_if_hung()
            while worker._missed_beats.value and worker.process.is_alive():
                time.sleep(0.02)
        assert worker.process.is_alive()
        psutil.Process(worker.process.pid).suspend()
        for _ in range(2 * supervisor._MOST_MISSED_BEATS):
            worker.kill_if_hung()
        worker.process.join(20)
        assert worker.process.exitcode == -signal.SIGKILL
    finally:
        worker.process.kill()
