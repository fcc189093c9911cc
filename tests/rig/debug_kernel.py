"""A small kernel with KASAN, lockdep, DMA API debugging, kmemleak and fault injection.

Debian ships none with these, so it is built from Debian's source, once. That takes 10 to 20
minutes on two cores.
"""

import os
import shutil
from pathlib import Path

from . import cache, debian, tools
from .host import NATIVE, X86_64, Arch, RigError, run

_SUITE = "trixie"
_SOURCE = "linux-source-6.12"
_CONFIG = Path(__file__).with_name("debug.config")


def tree(arch: Arch) -> Path:
    """Returns a directory that holds `image`, `headers` and `modules`."""
    if arch != X86_64 or NATIVE != X86_64:
        raise RigError("the debug kernel is for x86-64 guests on x86-64 hosts")
    return cache.entry("linux-debug", (_SUITE, _SOURCE, _CONFIG.read_text()), _build)


def _build(root: Path) -> None:
    scratch = root / "scratch"
    with debian.archive(_SUITE) as archive:
        archive.unpack([_SOURCE], scratch, alone=True)
    run(["tar", "-xf", f"usr/src/{_SOURCE}.tar.xz"], cwd=scratch)
    source = scratch / _SOURCE

    _configure(source)
    _make(source, "bzImage", "modules")
    install = "KBUILD_RUN_COMMAND=scripts/package/install-extmod-build ../headers"
    _make(source, "run-command", install)

    (scratch / "headers").rename(root / "headers")
    (root / "modules").mkdir()
    shutil.copy(source / "modules.builtin", root / "modules")
    shutil.copy(source / "arch/x86/boot/bzImage", root / "image")
    shutil.rmtree(scratch)


def _configure(source: Path) -> None:
    wanted = _CONFIG.read_text()
    _make(source, "tinyconfig")
    with open(source / ".config", "a") as config:
        config.write(wanted)
    _make(source, "olddefconfig")
    # Kconfig silently drops an option whose dependencies are not met.
    settings = {line for line in wanted.splitlines() if line.startswith("CONFIG_")}
    if dropped := settings - set((source / ".config").read_text().splitlines()):
        raise RigError(f"{_SOURCE} did not accept {', '.join(sorted(dropped))}")


def _make(source: Path, *arguments: str) -> None:
    make = ["nice", "-n", "19", "make", "-s", f"-j{os.cpu_count()}", *arguments]
    run(tools.kernel_builders().command(make), cwd=source)
