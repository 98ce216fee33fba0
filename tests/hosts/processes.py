"""Watches a host and its runtime from outside."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE_SECONDS = 120


@contextmanager
def started(command, cwd, environment, **options):
    """In a process group of its own, as a shell starts a job. The group is killed at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(command, cwd=cwd, env=environment, process_group=0, **pipes) as host:

        def kill():
            with suppress(ProcessLookupError):
                os.killpg(host.pid, signal.SIGKILL)

        watchdog = threading.Timer(PATIENCE_SECONDS, kill)
        watchdog.start()
        try:
            yield host
        finally:
            watchdog.cancel()
            kill()


def status(pid):
    """The fields of /proc/PID/stat from the state on; None once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields


def runtime_of(host):
    members = [
        path
        for path in Path("/proc").glob("[0-9]*")
        if (fields := status(path.name)) and int(fields[2]) == host.pid
    ]
    [runtime] = [
        path for path in members if b"\0grkernel.bridge" in (path / "cmdline").read_bytes()
    ]
    return int(runtime.name)


def virtual_bytes(pid):
    return int(status(pid)[20])


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS / 2
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_until_busy(pid):
    """Until it has used another twentieth of a second."""
    ticks = int(status(pid)[11]) + os.sysconf("SC_CLK_TCK") // 20
    wait_until(lambda: int(status(pid)[11]) > ticks)
