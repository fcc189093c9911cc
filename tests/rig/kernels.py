"""The kernels that the virtual machine can boot, each with its modules and headers."""

import lzma
import re
from dataclasses import dataclass
from pathlib import Path

from . import cache, debian, debug_kernel
from .host import NATIVE, Arch, RigError


@dataclass(frozen=True)
class Kernel:
    """A kernel on disk."""

    name: str
    arch: Arch
    image: Path
    headers: Path
    """What KDIR names."""
    modules: Path
    """Holds the kernel's own modules, at any depth."""

    def find_module(self, name: str) -> bytes | None:
        """Reads one of the kernel's own modules. None means that it is built in."""
        pattern = re.sub("[-_]", "[-_]", name) + ".ko"
        for path in self.modules.rglob(pattern + "*"):
            data = path.read_bytes()
            return lzma.decompress(data) if path.suffix == ".xz" else data
        built_in = (self.modules / "modules.builtin").read_text().replace("-", "_")
        if f"/{name.replace('-', '_')}.ko" in built_in:
            return None
        raise RigError(f"kernel {self.name} for {self.arch.name} has no module {name}")


@dataclass(frozen=True)
class Packaged:
    """One of Debian's kernels: whichever version its meta-package names when it is fetched."""

    suite: str
    flavours: dict[str, str]
    """By architecture."""

    @property
    def arches(self) -> list[str]:
        return list(self.flavours)

    def get(self, name: str, arch: Arch) -> Kernel:
        root = cache.entry(f"linux-{name}-{arch.name}", self, lambda to: self._fetch(arch, to))
        (modules,) = (path.parent for path in root.glob("usr/lib/modules/*/modules.builtin"))
        headers = root / f"usr/src/linux-headers-{modules.name}"
        return Kernel(name, arch, root / "image", headers, modules)

    def _fetch(self, arch: Arch, root: Path) -> None:
        with debian.archive(self.suite) as archive:
            meta = f"linux-image-{self.flavours[arch.name]}:{arch.debian}"
            packages = _versioned_dependencies(archive, meta, arch)
            # Take the headers that match the image: the newest headers may have none yet.
            (image,) = (name for name in packages if name.startswith("linux-image-"))
            headers = image.replace("image", "headers", 1)
            packages |= {headers} | _versioned_dependencies(archive, headers, arch)
            archive.unpack(packages, root, alone=True)
        _relocate(root)


class Debug:
    """The kernel of debug_kernel.py."""

    @property
    def arches(self) -> list[str]:
        return ["x86_64"]

    def get(self, name: str, arch: Arch) -> Kernel:
        root = debug_kernel.tree(arch)
        return Kernel(name, arch, root / "image", root / "headers", root / "modules")


_STANDARD = {"x86_64": "amd64", "arm64": "arm64"}

KERNELS: dict[str, Packaged | Debug] = {
    "5.10": Packaged("bullseye", _STANDARD),
    "6.1": Packaged("bookworm", _STANDARD),
    "6.12": Packaged("trixie", _STANDARD),
    "newest": Packaged("trixie-backports", _STANDARD),
    "16k": Packaged("trixie", {"arm64": "arm64-16k"}),
    "rt": Packaged("trixie", {"x86_64": "rt-amd64", "arm64": "rt-arm64"}),
    "debug": Debug(),
}


def get(name: str, arch: Arch) -> Kernel:
    """Returns a kernel of the table, fetching it on first use."""
    source = KERNELS[name]
    if arch.name not in source.arches:
        raise RigError(f"kernel {name} needs --arch {' or '.join(source.arches)}")
    return source.get(name, arch)


def _versioned_dependencies(archive: debian.Archive, package: str, arch: Arch) -> set[str]:
    found = set()
    for dependency in archive.dependencies(package):
        if re.match(r"linux-[a-z]+-\d", dependency):
            # kbuild's programs run on the host, and apt files common headers under the host too.
            owner = NATIVE if re.search("-kbuild|-common", dependency) else arch
            name = f"{dependency.split(':')[0]}:{owner.debian}"
            found |= {name} | _versioned_dependencies(archive, name, arch)
    return found


def _relocate(root: Path) -> None:
    """Gives every release the same layout, and makes its headers work outside /usr/src."""
    if (root / "lib/modules").exists():
        (root / "lib/modules").rename(root / "usr/lib/modules")
    image = next(path for path in root.rglob("vmlinuz*") if not path.is_symlink())
    image.rename(root / "image")
    (common,) = root.glob("usr/src/linux-headers-*-common*")
    (headers,) = set(root.glob("usr/src/linux-headers-*")) - {common}
    # Debian's stub includes the real Makefile by its installed path.
    stub = headers / "Makefile"
    here = "$(realpath $(dir $(lastword $(MAKEFILE_LIST)))..)/"
    stub.write_text(stub.read_text().replace("/usr/src/", here))
    # This pins the compiler of the kernel's own suite.
    (headers / ".kernelvariables").write_text("")
