"""Passes the guest's `qemu-monitor` requests to QEMU.

A request is one line: a monitor command, or a QMP object. The reply is any number of lines,
then a line that says `.ok` or `.error`.
"""

import json
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO


def serve(run_directory: Path) -> None:
    """Listens for QEMU's connection, and answers on it in the background until QEMU exits."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(run_directory / "monitor.socket"))
    listener.listen()
    threading.Thread(target=_relay, args=(listener, run_directory), daemon=True).start()


def _relay(listener: socket.socket, run_directory: Path) -> None:
    with suppress(OSError), listener, listener.accept()[0] as guest:
        for line in guest.makefile(errors="replace"):
            try:
                text, verdict = _execute(run_directory, line.strip()), "ok"
            except ValueError as error:
                text, verdict = str(error), "error"
            guest.sendall("\n".join([*text.splitlines(), f".{verdict}", ""]).encode())


def _execute(run_directory: Path, line: str) -> str:
    human = {"execute": "human-monitor-command", "arguments": {"command-line": line}}
    request = json.loads(line) if line.startswith("{") else human
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(run_directory / "qmp.socket"))
        with connection.makefile("rw") as qmp:
            _ask(qmp, {"execute": "qmp_capabilities"})
            result = _ask(qmp, request)
    if not isinstance(result, str):
        return json.dumps(result) if result else ""
    # The human monitor reports its errors as text.
    if result.startswith(("Error", "unknown command")):
        raise ValueError(result)
    return result


def _ask(qmp: TextIO, request: object) -> Any:
    print(json.dumps(request), file=qmp, flush=True)
    for message in map(json.loads, qmp):
        if "error" in message:
            raise ValueError(message["error"]["desc"])
        if "return" in message:
            return message["return"]
    raise ConnectionError("QEMU exited")
