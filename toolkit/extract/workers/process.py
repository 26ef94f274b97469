"""The parent's handle on one worker process."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from toolkit.extract.types import Unreadable

# What an interpreter may need in order to start. Keys and proxy passwords stay behind.
_INHERITED = ("PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT", "TMPDIR", "TZ")
_NICENESS = 10  # yields to the gateway, yet still gets a share of a machine that is fully busy


class WorkerProcess:
    """Starts with its first job, and again if it has died. Only `kill` is safe to call on the event loop."""

    def __init__(self, cpu_seconds: float, memory_mb: int) -> None:
        self._cpu_seconds = cpu_seconds
        self._memory_mb = memory_mb
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = False

    def call(self, job: str, arguments: tuple[Any, ...]) -> Any:
        """The job's result, or an `Unreadable` that says why there is none."""
        if not (self._process and _hand_over(self._process, job, arguments)):
            self.close()
            try:
                self._process = self._start()
            except OSError as error:
                return Unreadable(f"no process could be started to parse the page ({error.strerror})")
            _lower_priority(self._process.pid)
            if self._killed:  # before there was a process to kill
                self._process.kill()
            _hand_over(self._process, job, arguments)
        process = self._process
        assert process.stdout
        try:
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            return Unreadable(self._cause_of_death(process.returncode))

    def kill(self) -> None:
        self._killed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:  # leaving it closes the pipes and waits
                process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        """A fresh interpreter: `multiprocessing` would copy our secrets or import the host's `__main__`."""
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        env["MALLOC_ARENA_MAX"] = "1"  # each further arena reserves 64 MB of the memory limit
        limits = str(self._cpu_seconds), str(self._memory_mb)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "toolkit.extract.workers.child", *limits],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # parsers quote the page in their warnings
            env=env,
            process_group=0,  # Ctrl-C is for the parent, which may want to finish its requests
        )

    def _cause_of_death(self, code: int) -> str:
        if sys.platform != "win32" and code == -signal.SIGPROF:
            return f"parsing the page timed out after {self._cpu_seconds:g} s (extract.parse_seconds)"
        return "the parser crashed or ran out of memory on this page"


def _hand_over(process: "subprocess.Popen[bytes]", job: str, arguments: tuple[Any, ...]) -> bool:
    """Whether the process was alive to take the job. `poll` would miss one that is just dying."""
    assert process.stdin and process.stdout
    try:
        pickle.dump((job, arguments), process.stdin)
        process.stdin.flush()
        return bool(process.stdout.read(1))
    except OSError:
        return False


def _lower_priority(pid: int) -> None:
    """From here rather than in the worker, whose start-up is among its most demanding moments."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + _NICENESS)
