"""Checks of the crate that no ordinary test can make."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from .. import cargo, guest
from ..host import ARCHES, NATIVE
from .case import Case, Session, Tally

# Emulation keeps every access in order, so only the machine code can show a missing barrier.
# Each pattern must match in a function whose name matches the key.
_BARRIERS = {
    # The doorbell: the barrier, then the store, with no other store or call between them.
    r"XdmaEngine.*::kick|Bar>?::write": r"dmb\tosh\n(?:(?!\t(?:st|bl)).*\n){0,4}.*\tstr\tw",
    # The completion word: the load, then the barrier.
    r"XdmaEngine.*::progress": r"\tldr\tw.*\n(?:(?!\t(?:ld|st|bl)).*\n){0,4}.*dmb\toshld",
}


def cases() -> Iterator[Case]:
    yield Case("vm/arm64-barriers", _barriers)
    yield Case("host/address-sanitizer", _address_sanitizer, full_only=True)


def _barriers(session: Session) -> Tally:
    builder = cargo.Builder(ARCHES["arm64"])
    listing = builder.disassemble(guest.build_programs(builder)[cargo.COMMAND])
    functions = re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.M)
    tally = Tally()
    for names, pattern in _BARRIERS.items():
        found = (re.search(pattern, code) for name, code in functions if re.search(names, name))
        match = next(filter(None, found), None)
        session.write(f"{names}:\n{match[0] if match else 'no barrier in place'}\n")
        tally.add(Tally(passed=1) if match else Tally(failed=1))
    return tally


def _address_sanitizer(session: Session) -> Tally:
    nightly = ["rustup", "run", "nightly", "cargo"]
    has_nightly = shutil.which("rustup") and (
        subprocess.run([*nightly, "--version"], capture_output=True, check=False).returncode == 0
    )
    if not has_nightly:
        return Tally(skipped=["the crate's tests under AddressSanitizer (no nightly Rust)"])
    environment = {
        "RUSTFLAGS": "-Zsanitizer=address",
        "CARGO_TARGET_DIR": str(cargo.target_directory() / "rig/sanitizer"),
        # A buffer whose engine did not stop is leaked on purpose.
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    scope = ["--package", "pindma", "--target", NATIVE.rust_target, "--lib", "--test", "sim"]
    return session.check([*nightly, "test", *scope], environment)
