"""The vm stage's table of boots, tests/vm-cases.toml."""

import shlex
import tomllib
from collections.abc import Iterator
from functools import partial

from .. import cargo
from ..guest import GUEST_TESTS
from ..host import REPO, RigError
from .case import Case, Session, Tally

_TABLE = REPO / "tests/vm-cases.toml"


def cases() -> Iterator[Case]:
    table = tomllib.loads(_TABLE.read_text())
    used: list[str] = []
    for name, row in table["cases"].items():
        if unknown := set(row) - {"options", "steps", "full"}:
            raise RigError(f"{_TABLE}: case {name} has the unknown key {unknown.pop()}")
        steps = [command for step in row["steps"] for command in table["groups"].get(step, [step])]
        used += steps
        check = partial(_boot, shlex.split(row.get("options", "")), steps)
        yield Case(f"vm/{name}", check, row.get("full", False))
    yield Case("vm/table", partial(_every_guest_test_is_run, used))


def _boot(options: list[str], steps: list[str], session: Session) -> Tally:
    return session.check([REPO / "tests/vm", *options, "--", "run-steps", *steps])


def _every_guest_test_is_run(steps: list[str], session: Session) -> Tally:
    programs = {f"guest-{target.name}" for target in cargo.targets(GUEST_TESTS, "test")}
    forgotten = programs - {word for step in steps for word in step.split()}
    for program in sorted(forgotten):
        session.write(f"no case in {_TABLE} runs {program}\n")
    return Tally(failed=1) if forgotten else Tally(passed=1)
