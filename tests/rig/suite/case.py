"""A case, the programs it runs, and the count of its tests."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ..host import REPO, Command, quoted

# Only a hang should reach this: a first build on a loaded machine must not.
_PROGRAM_SECONDS = 3600


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {len(self.skipped)} skipped"


def count(output: str, succeeded: bool) -> Tally:
    """Sums the results in libtest's format. A program that prints none is one test."""
    tally = Tally()
    ignored = 0
    results = re.findall(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ig", output, re.M)
    for passed, failed, left_out in results:
        tally.add(Tally(int(passed), int(failed)))
        ignored += int(left_out)
    named = re.findall(r"^test (.*?) +\.\.\. ignored(.*)", output, re.M)
    names = [name + reason for name, reason in named]
    tally.skipped = names + ["a test that gave no name"] * (ignored - len(names))
    if not succeeded:
        tally.failed = max(tally.failed, 1)
    elif not results:
        tally.passed = 1
    return tally


class Session:
    """Runs one case's programs and keeps what they print."""

    def __init__(self, *, verbose: bool) -> None:
        self.log = ""
        self._verbose = verbose

    def write(self, text: str) -> None:
        self.log += text
        if self._verbose:
            sys.stdout.write(text)
            sys.stdout.flush()

    def check(self, command: Command, env: Mapping[str, str] = {}) -> Tally:
        """Runs a program and counts its tests."""
        return count(*self.capture(command, env))

    def capture(self, command: Command, env: Mapping[str, str] = {}) -> tuple[str, bool]:
        """Returns all that a program printed, and whether it succeeded."""
        self.write(f"$ {quoted(command)}\n")
        start = len(self.log)
        with subprocess.Popen(
            command,
            cwd=REPO,
            env={**os.environ, "CARGO_TERM_COLOR": "never", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:
            watchdog = threading.Timer(_PROGRAM_SECONDS, _end_group, [process.pid])
            watchdog.start()
            try:
                for line in process.stdout or ():
                    self.write(line)
                process.wait()
            finally:
                watchdog.cancel()
                _end_group(process.pid)
        output = self.log[start:]
        if process.returncode != 0:
            self.write(f"(exit code {process.returncode})\n")
        return output, process.returncode == 0


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGTERM)


@dataclass(frozen=True)
class Case:
    name: str
    """STAGE/WHAT"""
    run: Callable[[Session], Tally]
    full_only: bool = False


def command_case(name: str, command: Command, env: Mapping[str, str] = {}) -> Case:
    return Case(name, lambda session: session.check(command, env))
