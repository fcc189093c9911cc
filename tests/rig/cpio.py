"""Writes the "newc" archive that the kernel unpacks as its first file system."""

import os
import stat
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from .host import RigError

_LARGEST_FILE = 2**32 - 1


class Initramfs:
    """Everything in it belongs to root. A later entry replaces an earlier one."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._directories = {PurePosixPath("/")}

    def directory(self, path: str | PurePosixPath, mode: int = 0o755) -> None:
        if PurePosixPath(path) not in self._directories:
            self._add(path, stat.S_IFDIR | mode)
            self._directories.add(PurePosixPath(path))

    def file(self, path: str | PurePosixPath, data: str | bytes, mode: int = 0o644) -> None:
        self._add(path, stat.S_IFREG | mode, os.fsencode(data))

    def symlink(self, path: str | PurePosixPath, target: str) -> None:
        self._add(path, stat.S_IFLNK | 0o777, os.fsencode(target))

    def copy(self, source: Path, path: str | PurePosixPath) -> None:
        """Adds a file or a whole directory of the host, readable by every user."""
        if source.is_dir():
            self.directory(path)
            for child in source.iterdir():
                if child.is_symlink():
                    self.symlink(PurePosixPath(path, child.name), os.readlink(child))
                else:
                    self.copy(child, PurePosixPath(path, child.name))
        elif not source.is_file():
            raise RigError(f"{source} is not a file or a directory")
        elif source.stat().st_size > _LARGEST_FILE:
            raise RigError(f"{source} is too large: a file in the guest must be under 4 GiB")
        else:
            self.file(path, source.read_bytes(), 0o755 if source.stat().st_mode & 0o100 else 0o644)

    def finish(self) -> None:
        self._record(b"TRAILER!!!", 0, b"")

    def _add(self, path: str | PurePosixPath, mode: int, data: bytes = b"") -> None:
        self.directory(PurePosixPath(path).parent)
        self._record(os.fsencode(path).lstrip(b"/"), mode, data)

    def _record(self, name: bytes, mode: int, data: bytes) -> None:
        # inode, mode, owner, group, links, time, size, four device numbers, name size, checksum
        fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = b"070701" + b"".join(b"%08x" % field for field in fields) + name + b"\0"
        for part in (header, data):
            self._output.write(part)
            self._output.write(bytes(-len(part) % 4))
