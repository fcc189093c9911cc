"""Chooses the guest's modules, their order and their parameters."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import cargo, kbuild
from .host import REPO, RigError
from .kernels import Kernel
from .options import BOARD_IDS, Options


@dataclass(frozen=True)
class Module:
    name: str
    data: bytes
    parameters: list[str]


def select(options: Options, kernel: Kernel) -> list[Module]:
    """Returns the modules to load, each after those it depends on."""
    requests = ["virtio_pci", "virtio_console"]
    if options.iommu == "virtio":
        requests.append("virtio_iommu")
    if not options.no_pindma:
        requests.append(str(REPO / "kmod"))
    wanted = {
        _field(data, "name"): data
        for request in requests + options.modules
        for data in _obtain(request, kernel)
    }
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name not in ordered and (data := wanted.get(name) or kernel.find_module(name)):
            for dependency in filter(None, _field(data, "depends").split(",")):
                add(dependency.replace("-", "_"))
            ordered[name] = data

    for name in wanted:
        add(name)
    parameters = _parameters(options)
    if absent := set(parameters) - set(ordered):
        raise RigError(f"--module-param is for {', '.join(absent)}, which is not being loaded")
    if "pindma" in ordered:
        _add_ids(parameters.setdefault("pindma", []), options.boards)
    return [Module(name, data, parameters.get(name, [])) for name, data in ordered.items()]


def _obtain(request: str, kernel: Kernel) -> list[bytes]:
    path = Path(request)
    if path.is_dir():
        return kbuild.build(path.resolve(), kernel, cargo.target_directory() / "rig/modules")
    if path.is_file():
        return [path.read_bytes()]
    if not re.fullmatch(r"[\w-]+", request):
        raise RigError(f"--module {request}: no such file or directory")
    data = kernel.find_module(request)
    return [data] if data else []


def _field(module: bytes, key: str) -> str:
    """Reads one of the strings that modpost writes side by side into .modinfo."""
    anchor = module.find(b"vermagic=")
    nearby = module[max(0, anchor - 512) : anchor + 512] if anchor >= 0 else b""
    pattern = re.compile(rb"(?:\0|(?=depends=))%s=([\w,-]*)\0" % key.encode())
    if found := pattern.search(nearby) or pattern.search(module):
        return found[1].decode()
    raise RigError("a file given to --module is not an uncompressed kernel module")


def _parameters(options: Options) -> dict[str, list[str]]:
    parameters: dict[str, list[str]] = {}
    for text in options.module_params:
        prefix = re.match(r"([\w-]+)\.", text)
        module = prefix[1].replace("-", "_") if prefix else "pindma"
        parameters.setdefault(module, []).append(text[prefix.end() :] if prefix else text)
    return parameters


def _add_ids(parameters: list[str], boards: list[str]) -> None:
    ids = sorted({pci_id for board in boards if (pci_id := BOARD_IDS[board])})
    if ids and not any(parameter.startswith("ids=") for parameter in parameters):
        parameters.append(f"ids={','.join(ids)}")
