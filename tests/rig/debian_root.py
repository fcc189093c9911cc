"""A disk image of an installed Debian 13, with udev, DKMS and a kernel's headers."""

import os
import shutil
from pathlib import Path

from . import cache, debian
from .host import Command, run
from .kernels import Kernel

_SUITE = "trixie"
_PROGRAMS = ("mmdebstrap", "fakeroot", "mke2fs")
_PACKAGES = ["udev", "dkms", "tiny-initramfs", "util-linux", "passwd", "libpam-modules"]
# Emulated, depmod takes a minute over a kernel's modules. The rig brings its own initramfs.
_LEFT_OUT = ["/usr/lib/modules/*/kernel/*", "/etc/kernel/*/*tiny-initramfs*"]
_MAKE_IMAGE = (
    "mkdir tree && tar -xpf root.tar -C tree && mke2fs -q -t ext4 -d tree disk 2G"
    " && rm -r tree root.tar"
)


def missing_programs() -> list[str]:
    needed = _PROGRAMS if os.geteuid() == 0 else (*_PROGRAMS, "newuidmap")
    return [name for name in needed if not shutil.which(name, path=_environment()["PATH"])]


def image(kernel: Kernel) -> Path:
    """Its /root/second-kernel holds the packages of another kernel, not yet installed."""
    release = kernel.modules.name
    second = release.replace("-amd64", "-cloud-amd64")
    download = f"apt-get download linux-image-{second} linux-headers-{second}"
    fetch = f"mkdir /root/second-kernel && cd /root/second-kernel && {download}"
    options = [
        "--variant=apt",
        "--architectures=amd64",
        f"--include={','.join(_PACKAGES)},linux-headers-{release}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT),
        f"--customize-hook=chroot \"$1\" sh -c '{fetch}'",
    ]

    def fill(directory: Path) -> None:
        command: Command = ["mmdebstrap", *options, _SUITE, "root.tar", debian.sources(_SUITE)]
        run(command, cwd=directory, env=_environment())
        run(["fakeroot", "sh", "-c", _MAKE_IMAGE], cwd=directory, env=_environment())

    return cache.entry("debian-root", options, fill) / "disk"


def _environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "INITRD": "No"}
