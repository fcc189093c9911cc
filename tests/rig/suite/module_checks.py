"""The module's tests whose verdict is not the guest's exit code."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import kbuild
from ..host import REPO, Command
from .case import Case, Session, Tally

_VM = REPO / "tests/vm"

# Each takes a safeguard out of a copy of the module: a file, its text, and what replaces that.
_NO_PARKING = ("claim.c", "&& claim->num_mappings;", "&& false;")
_NO_STOP = (
    "stop.c",
    "\tif (!pindma_device_answers(device))\n\t\treturn false;\n\n",
    "\treturn true;\n",
)


def _kills_catch(edits: list[tuple[str, str, str]], session: Session) -> Tally:
    """The test of SIGKILL means something only if it fails without the safeguards."""
    with tempfile.TemporaryDirectory(prefix="pindma-mutant-") as scratch:
        source = Path(scratch, "mutant")
        source.mkdir()
        kbuild.copy_source(REPO / "kmod", source)
        for name, old, new in edits:
            text = (source / name).read_text()
            assert text.count(old) == 1, f"{name} has changed: update this check"
            (source / name).write_text(text.replace(old, new))
        options: Command = ["--no-pindma", "--module", source]
        output, passed = session.capture([_VM, *options, "--", "guest-campaign", "kills::"])
    assert not passed
    assert "the device wrote to freed memory" in output
    return Tally(passed=1)


def _shutdown_stops_a_stream(session: Session) -> Tally:
    with tempfile.NamedTemporaryFile("r") as log:
        command = ["env", "PINDMA_SHUTDOWN=1", "guest-campaign", "stream_until_shutdown"]
        output, passed = session.capture([_VM, "--log", log.name, "--", *command])
        text = log.read()
    session.write(text)
    assert passed
    assert "streaming" in output
    assert text.index("all pages were released") < text.index("Power down")
    return Tally(passed=1)


def cases() -> Iterator[Case]:
    yield Case("vm/shutdown", _shutdown_stops_a_stream)
    yield Case("vm/without-stop", partial(_kills_catch, [_NO_STOP, _NO_PARKING]), full_only=True)
    yield Case("vm/without-parking", partial(_kills_catch, [_NO_PARKING]), full_only=True)
