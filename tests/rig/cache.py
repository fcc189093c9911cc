"""The cache outside the checkout. Any number of runs may share it."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .host import note

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ROOT = Path(os.environ.get("PINDMA_CACHE") or _USER_CACHE / "pindma").resolve()


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:10]


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other runs away from a directory, which need not exist."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def entry(name: str, recipe: object, fill: Callable[[Path], None]) -> Path:
    """Returns a directory that `fill` has filled. It appears whole or not at all.

    `recipe` is whatever decides the contents: when it changes, the entry is made anew.
    """
    final = ROOT / f"{name}-{digest(recipe)}"
    if final.exists():
        return final
    with locked(final):
        if not final.exists():
            note(f"setting up {final}")
            partial = Path(f"{final}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(final)
    return final
