"""The host stage: the `sim` tests."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from .. import cache, cargo, debian
from ..host import NATIVE
from .case import Case, Session, Tally, command_case

# The program is opened first, since that user may not be able to reach the target directory.
_AS_NOBODY = (
    'exec 3<"$0"; cd /; '
    'exec setpriv --reuid=65534 --regid=65534 --clear-groups /proc/self/fd/3 "$@"'
)


def cases() -> Iterator[Case]:
    yield Case("host/cargo-test", _cargo_test)
    server = ["--package", cargo.SERVER.package, "--features", "server", "--test", "board"]
    yield command_case("host/server", ["cargo", "test", *server, "server::"])
    yield Case("host/selftest", _selftest)


def _cargo_test(session: Session) -> Tally:
    return session.check(["cargo", "test", "--workspace", "--no-fail-fast"], _libclang())


def _selftest(session: Session) -> Tally:
    """The README's first command, which must not need root."""
    runner = f"target.'cfg(unix)'.runner = {json.dumps(['sh', '-c', _AS_NOBODY])}"
    settings = ["--config", runner] if os.geteuid() == 0 else []
    return session.check(["cargo", *settings, "run", "--release", "--", "selftest", "-d", "sim"])


def _libclang() -> dict[str, str]:
    """Returns the environment in which bindgen finds a libclang."""
    libraries = f"usr/lib/{NATIVE.triple}"
    pattern = f"{libraries}/libclang-[0-9]*.so.1"
    if "LIBCLANG_PATH" in os.environ or any(Path("/").glob(pattern)):
        return {}

    def fill(root: Path) -> None:
        # From the host's own release, because it is loaded beside the host's C library.
        with debian.archive(None) as archive:
            archive.unpack(["libclang-dev"], root)

    directory = str(cache.entry("libclang", Path("/etc/os-release").read_text(), fill) / libraries)
    return {"LIBCLANG_PATH": directory, "LD_LIBRARY_PATH": directory}
