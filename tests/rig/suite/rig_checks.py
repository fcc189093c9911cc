"""Tests of tests/vm itself: every other vm result rests on these."""

import os
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..host import REPO, Command, quoted
from ..vm import EXIT_MACHINE, EXIT_SETUP
from .case import Case, Session, Tally, count

_PROBE = REPO / "tests/rig/probe"
_BARE = ["--no-pindma", "--no-programs"]


class _Rig:
    """Runs tests/vm in a scratch directory."""

    def __init__(self, session: Session, directory: Path) -> None:
        self._session = session
        self.directory = directory

    def vm(self, options: Command, command: Command) -> subprocess.CompletedProcess[bytes]:
        board = [] if "--board" in options else ["--board", "none"]
        line: Command = [REPO / "tests/vm", *_BARE, *board, *options, "--", *command]
        done = subprocess.run(line, cwd=self.directory, capture_output=True, check=False)
        self._session.write(f"$ {quoted(line)!r}\n{done.stdout[:2000]!r}\n")
        self._session.write(f"{done.stderr.decode(errors='replace')}\nexit {done.returncode}\n")
        return done

    def shell(self, options: Command, script: str) -> subprocess.CompletedProcess[bytes]:
        return self.vm(options, ["sh", "-ec", script])


def _arguments_output_and_code_pass_through(rig: _Rig) -> None:
    odd = ["", "a  b", "it's", '"$HOME"', "`id`;*", "two\nlines", "--", "\\", "é", "\udcff"]
    script = r'printf "%s\0" "$@"; printf "to\377stderr" >/dev/stderr; sleep 999 & exit 42'
    done = rig.vm([], ["sh", "-c", script, "sh", *odd])
    assert done.stdout == b"".join(os.fsencode(argument) + b"\0" for argument in odd)
    assert done.stderr.endswith(b"to\xffstderr")
    assert done.returncode == 42


def _modules_and_files_arrive(rig: _Rig) -> None:
    data = random.Random(1).randbytes(3_000_001)
    (rig.directory / "tree/deep").mkdir(parents=True)
    (rig.directory / "tree/deep/a b").write_bytes(data)
    (rig.directory / "word").write_text("hello")
    options: Command = [
        *("--module", _PROBE, "--module-param", "rig_probe.number=17", "--module", "dummy"),
        *("--file", "tree", "--file", "word:/opt/new/name", "--out", "back"),
    ]
    script = """
        test -d /sys/module/dummy
        cp /sys/module/rig_probe/parameters/number /opt/new/name tree/deep/* /out
        su tester -c 'id -Gn >/out/groups'
        cat tree/deep/*
    """
    done = rig.shell(options, script)
    assert done.returncode == 0
    assert done.stdout == data
    back = {path.name: path.read_bytes() for path in (rig.directory / "back").iterdir()}
    assert b"pindma" in back.pop("groups")
    assert back == {"a b": data, "name": b"hello", "number": b"17\n"}


def _a_kernel_warning_fails_the_run(rig: _Rig) -> None:
    options: Command = ["--module", _PROBE, "--module-param", "rig_probe.warn=1"]
    done = rig.vm([*options, "--allow", "something else"], ["true"])
    assert done.returncode == EXIT_MACHINE
    assert b"the probe was asked to warn" in done.stderr
    assert rig.vm([*options, "--allow", "WARNING: .*rig_probe"], ["true"]).returncode == 0


def _an_iommu_fault_fails_the_run(rig: _Rig) -> None:
    # edu is told to write four bytes to an address that nobody mapped.
    script = r"""
        cd "$(dirname "$(grep -l 0x11e8 /sys/bus/pci/devices/*/device)")"
        printf '\006' | dd of=config bs=1 seek=4 conv=notrunc status=none
        bar=$(head -n 1 resource | cut -d ' ' -f 1)
        set -- 0x80 0x40000 0x88 0x8000000 0x90 4 0x98 3
        while [ $# != 0 ]; do devmem $((bar + $1)) 32 $2; shift 2; done
        until dmesg | grep -q 'fault addr'; do sleep 0.1; done
    """
    done = rig.shell(["--board", "edu", "--iommu", "intel", "--timeout", "120"], script)
    assert done.returncode == EXIT_MACHINE
    assert b"the kernel reported trouble" in done.stderr
    assert b"fault addr 0x8000000" in done.stderr


def _a_missing_verdict_fails_the_run(rig: _Rig) -> None:
    done = rig.vm([], ["poweroff", "-f"])
    assert done.returncode == EXIT_MACHINE
    assert b"without a verdict" in done.stderr
    done = rig.vm(["--timeout", "3"], ["sleep", "999"])
    assert done.returncode == EXIT_MACHINE
    assert b"timed out" in done.stderr


def _the_monitor_unplugs_and_plugs(rig: _Rig) -> None:
    script = """
        present() { grep -qs 0x11e8 /sys/bus/pci/devices/*/device; }
        present
        qemu-monitor nonsense && exit 1
        qemu-monitor device_del board0
        while present || qemu-monitor info pci | grep -q 11e8; do sleep 0.2; done
        qemu-monitor plug board0
        until present; do sleep 0.2; done
    """
    assert rig.shell(["--board", "edu", "--timeout", "180"], script).returncode == 0


def _bad_options_are_refused(rig: _Rig) -> None:
    for options, reason in (
        (["--file", "absent"], b"absent does not exist"),
        (["--kernel", "16k"], b"needs --arch arm64"),
        (["--iommu", "smmuv3"], b"needs --arch arm64"),
        (["--module", "no_such_module"], b"has no module no_such_module"),
        (["--board", "k800", "--fault", "no-such-fault"], b"no-such-fault"),
    ):
        done = rig.vm(options, ["true"])
        assert done.returncode == EXIT_SETUP
        assert reason in done.stderr


def _steps_are_counted(rig: _Rig) -> None:
    libtest = "echo 'test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured'"
    empty = "echo 'test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured'"
    steps = ["true", "printf unfinished; exit 3", libtest, f"{libtest}; exit 1", empty]
    command: Command = [REPO / "tests/rig/root/usr/bin/run-steps", *steps]
    done = subprocess.run(command, cwd=rig.directory, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    summary = "7 passed, 3 failed, 2 skipped"
    assert done.stdout.splitlines()[-1] == str(count(done.stdout, succeeded=False)) == summary


def _check(test: Callable[[_Rig], None], session: Session) -> Tally:
    with tempfile.TemporaryDirectory(prefix="pindma-check-") as scratch:
        test(_Rig(session, Path(scratch)))
    return Tally(passed=1)


def cases() -> Iterator[Case]:
    tests = {
        "options": _bad_options_are_refused,
        "steps": _steps_are_counted,
        "pass-through": _arguments_output_and_code_pass_through,
        "files": _modules_and_files_arrive,
        "warning": _a_kernel_warning_fails_the_run,
        "iommu-fault": _an_iommu_fault_fails_the_run,
        "verdict": _a_missing_verdict_fails_the_run,
        "monitor": _the_monitor_unplugs_and_plugs,
    }
    return (Case(f"vm/rig/{name}", partial(_check, test)) for name, test in tests.items())
