"""What the rest of the rig needs from the host: paths, architectures and running programs."""

import os
import platform
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]

Command = Sequence[str | Path]


class RigError(Exception):
    """A failure that is reported to the user as one message, without a traceback."""


@dataclass(frozen=True)
class Arch:
    """One architecture, as each tool spells it."""

    name: str
    debian: str
    cpu: str
    loader: str

    @property
    def triple(self) -> str:
        return f"{self.cpu}-linux-gnu"

    @property
    def rust_target(self) -> str:
        return f"{self.cpu}-unknown-linux-gnu"

    @property
    def gcc_package(self) -> str:
        return "gcc-" + self.triple.replace("_", "-")


X86_64 = Arch("x86_64", "amd64", "x86_64", "lib64/ld-linux-x86-64.so.2")
ARM64 = Arch("arm64", "arm64", "aarch64", "lib/ld-linux-aarch64.so.1")
ARCHES = {arch.name: arch for arch in (X86_64, ARM64)}
NATIVE = ARM64 if platform.machine() == ARM64.cpu else X86_64


def note(message: str) -> None:
    """Tells the user what the rig is doing."""
    print(f"rig: {message}", file=sys.stderr, flush=True)


def quoted(command: Command) -> str:
    return shlex.join(map(str, command))


def run(command: Command, cwd: Path = REPO, env: Mapping[str, str] | None = None) -> str:
    """Returns a program's standard output. The rest is shown only if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError as error:
        raise RigError(f"{command[0]} is not installed; see docs/testing.md") from error
    if done.returncode != 0:
        raise RigError(f"this failed: {quoted(command)}\n{done.stderr or done.stdout}")
    return done.stdout


def run_main(main: Callable[[], int], failure: int) -> int:
    """Runs a whole program, so that errors and signals unwind it and end in an exit code."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        return main()
    except BrokenPipeError:
        # Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (RigError, OSError) as error:
        note(str(error))
        return failure
