"""QEMU's command line. Its files are named relative to the run's directory."""

import json

from . import tools
from .host import X86_64, Command
from .kernels import Kernel
from .options import Options

# The guest's channels to the host, each written to a file of the same name.
PORTS = ("stdout", "stderr", "out", "verdict")

_IOMMU_DEVICES = {"intel": "intel-iommu,caching-mode=on", "virtio": "virtio-iommu-pci"}
_IOMMU_MODES = {
    "strict": "iommu.passthrough=0 iommu.strict=1",
    "lazy": "iommu.passthrough=0 iommu.strict=0",
    "passthrough": "iommu.passthrough=1",
}


def command(options: Options, kernel: Kernel) -> Command:
    arguments = [f"qemu-system-{options.arch.cpu}", "-nodefaults", "-no-user-config", "-no-reboot"]
    arguments += ["-display", "none", "-accel", "tcg,thread=multi", "-smp", "2"]
    arguments += _machine(options)
    # The boards' servers map the guest's memory.
    arguments += ["-m", options.memory, "-machine", "memory-backend=ram"]
    arguments += ["-object", f"memory-backend-memfd,id=ram,size={options.memory},share=on"]
    arguments += ["-kernel", str(kernel.image), "-initrd", "initramfs"]
    arguments += ["-append", _kernel_arguments(options, kernel)]
    if options.iommu in _IOMMU_DEVICES:
        arguments += ["-device", _IOMMU_DEVICES[options.iommu]]
    arguments += _channels()
    for index, board in enumerate(options.boards):
        arguments += ["-device", f"pcie-root-port,id=port{index},chassis={index + 1}"]
        arguments += ["-device", json.dumps(board_device(index, board))]
    return tools.qemu().command(arguments + options.qemu_args)


def board_socket(index: int) -> str:
    return f"board{index}.socket"


def board_device(index: int, board: str) -> dict[str, object]:
    place = {"id": f"board{index}", "bus": f"port{index}"}
    if board == "edu":
        return {"driver": "edu", "dma_mask": 2**64 - 1, **place}
    socket = {"type": "unix", "path": board_socket(index)}
    return {"driver": "vfio-user-pci", "socket": socket, **place}


def _machine(options: Options) -> list[str]:
    if options.arch == X86_64:
        # Native PCIe hot-plug, as on arm64, rather than ACPI's.
        hot_plug = "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"
        return ["-machine", "q35,sata=off", "-cpu", "max,la57=off", "-global", hot_plug]
    smmu = ",iommu=smmuv3" if options.iommu == "smmuv3" else ""
    return ["-machine", f"virt,gic-version=3{smmu}", "-cpu", "cortex-a76"]


def _kernel_arguments(options: Options, kernel: Kernel) -> str:
    console = "ttyS0" if options.arch == X86_64 else "ttyAMA0"
    arguments = [f"console={console}", "loglevel=5", "panic=-1", "printk.devkmsg=on"]
    # These only slow the boot, and a loaded host fails the timer check.
    arguments += ["mitigations=off", "cryptomgr.notests", "no_timer_check"]
    if options.iommu != "none":
        arguments.append(_IOMMU_MODES[options.iommu_mode])
    if options.iommu == "intel":
        # 5.10 ignores iommu.strict here.
        old_strict = kernel.name == "5.10" and options.iommu_mode == "strict"
        arguments.append("intel_iommu=on,strict" if old_strict else "intel_iommu=on")
    if options.iommu == "virtio":
        # Its driver is a module: devices must wait for it however slow the boot is.
        arguments.append("deferred_probe_timeout=600")
    return " ".join(arguments + options.append)


def _channels() -> list[str]:
    arguments = ["-serial", "file:console", "-qmp", "unix:qmp.socket,server=on,wait=off"]
    # Without ioeventfd, data is in the host's file by the time the guest's write returns.
    arguments += ["-device", "virtio-serial-pci,ioeventfd=off,max_ports=8,vectors=2"]
    backends = {port: f"file,path={port}" for port in PORTS}
    backends["monitor"] = "socket,path=monitor.socket"
    for port, backend in backends.items():
        arguments += ["-chardev", f"{backend},id={port}"]
        arguments += ["-device", f"virtserialport,chardev={port},name={port}"]
    return arguments
