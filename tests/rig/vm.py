"""tests/vm: builds, boots, runs one command and judges the run."""

import shutil
import sys
import tempfile
from pathlib import Path

from . import cargo, console, guest, kernels, machine, qemu
from .host import RigError, note, run, run_main
from .options import Options, parse

EXIT_SETUP = 123
EXIT_MACHINE = 125


def main() -> int:
    return run_main(lambda: _run(parse(sys.argv[1:])), EXIT_SETUP)


def _run(options: Options) -> int:
    kernel = kernels.get(options.kernel, options.arch)
    emulator = qemu.command(options, kernel)
    server = None
    if any(board != "edu" for board in options.boards):
        server = cargo.board_server(release=options.release)
    with tempfile.TemporaryDirectory(prefix="pindma-vm-") as scratch:
        directory = Path(scratch)
        guest.pack(options, kernel, directory)
        if options.build_only:
            return 0
        try:
            trouble = machine.boot(options, emulator, server, directory)
        finally:
            _keep_files(options, directory)
        return _judge(options, directory, trouble)


def _keep_files(options: Options, directory: Path) -> None:
    if options.log and (directory / "console").exists():
        shutil.copyfile(directory / "console", options.log)
    if options.out and _read(directory / "verdict"):
        options.out.mkdir(parents=True, exist_ok=True)
        run(["tar", "--no-same-owner", "-xmf", directory / "out"], cwd=options.out)


def _judge(options: Options, directory: Path, trouble: str | None) -> int:
    log = _read(directory / "console")
    verdict = _read(directory / "verdict").strip()
    if report := console.first_report(log, options.allowed):
        note(f"the kernel reported trouble:\n{report}")
        return EXIT_MACHINE
    if not trouble and verdict.isdigit():
        return int(verdict)
    evidence = [console.tail(log), *map(_read, sorted(directory.glob("*.log")))]
    details = "\n".join(text.strip() for text in evidence if text.strip() not in ("", "ready"))
    if trouble and trouble.startswith("QEMU") and not log:
        raise RigError(f"the machine did not start: {trouble}\n{details}")
    note(f"{trouble or 'the guest stopped without a verdict'}\n{details}")
    return EXIT_MACHINE


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
