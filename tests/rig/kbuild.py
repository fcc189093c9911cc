"""Builds out-of-tree modules for a kernel, leaving their source directories clean."""

import os
import shutil
from pathlib import Path

from . import cache, tools
from .host import Command, RigError, run
from .kernels import Kernel

# What a build in the source directory leaves there, perhaps for another kernel.
_PRODUCTS = ("*.o", "*.ko", "*.mod", "*.mod.c", ".*", "Module.symvers", "modules.order")


def build(source: Path, kernel: Kernel, into: Path) -> list[bytes]:
    """Builds a copy of `source` under `into`, incrementally, and returns its modules."""
    copy = into / f"{source.name}-{kernel.name}-{kernel.arch.name}-{cache.digest(source, kernel)}"
    with cache.locked(copy):
        if not _is_current(source, copy):
            copy_source(source, copy)
            run(make(kernel, ["-C", kernel.headers, f"M={copy}", "modules"]), cwd=copy)
            (copy / ".built").write_text(_fingerprint(source))
        modules = [path.read_bytes() for path in sorted(copy.rglob("*.ko"))]
    if not modules:
        raise RigError(f"building {source} gave no module: its Kbuild or Makefile needs an obj-m")
    return modules


def copy_source(source: Path, copy: Path) -> None:
    """Brings a copy up to date, touching only the files that differ."""
    wanted = _source_files(source)
    for name in set(_source_files(copy)) - set(wanted):
        (copy / name).unlink()
    for stale in [*copy.rglob("*.ko"), copy / ".built"]:
        stale.unlink(missing_ok=True)
    for name in wanted:
        target = copy / name
        if not target.exists() or target.read_bytes() != (source / name).read_bytes():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy(source / name, target)


def make(kernel: Kernel, goal: Command) -> Command:
    """Returns the command that runs make with the compiler and headers for a kernel."""
    arch = kernel.arch
    settings = [f"ARCH={arch.name}", f"CROSS_COMPILE={arch.triple}-", f"KDIR={kernel.headers}"]
    # BTF would take pahole, and the kernel's own debug information.
    settings.append("CONFIG_DEBUG_INFO_BTF_MODULES=")
    return tools.kernel_compilers().command(["make", "-s", f"-j{os.cpu_count()}", *goal, *settings])


def _source_files(directory: Path) -> list[Path]:
    names = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(name for name in names if not any(map(name.match, _PRODUCTS)))


def _fingerprint(source: Path) -> str:
    return cache.digest([(name, (source / name).read_bytes()) for name in _source_files(source)])


def _is_current(source: Path, copy: Path) -> bool:
    """Saves the seconds that kbuild takes to find nothing to do."""
    stamp = copy / ".built"
    return stamp.exists() and stamp.read_text() == _fingerprint(source)
