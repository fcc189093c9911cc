"""Finds trouble in the kernel's log."""

import re
from collections.abc import Sequence

# The first line of each kind of report.
_REPORT = re.compile(
    "|".join(
        [
            r"WARNING:",
            r"\bBUG[: ]",
            r"\bOops\b",
            r"Kernel panic",
            r"general protection fault",
            r"Unable to handle kernel",
            r"Internal error:",
            r"UBSAN:",
            r"INFO: (task .* blocked|trying to register|rcu_\w+ .*detected)",
            r"irq \d+: nobody cared",
            r"kmemleak: \d+ new suspected",
            r"DMA-API: (?!preallocated|debugging enabled|dma_debug_entry pool)",
            r"DMAR: \[(DMA|INTR)",
            r"arm-smmu-v3 .*event 0x\w+ received",
            r"virtio.iommu .*fault",
            r"Initramfs unpacking failed",
            r"invoked oom-killer",
        ]
    )
)

_CONTEXT_BEFORE = 10
_CONTEXT_AFTER = 70


def first_report(log: str, allowed: Sequence[re.Pattern[str]]) -> str | None:
    """Returns the first report that is not allowed, with the lines around it."""
    lines = log.splitlines()
    for index, line in enumerate(lines):
        if _REPORT.search(line) and not any(pattern.search(line) for pattern in allowed):
            return "\n".join(lines[max(0, index - _CONTEXT_BEFORE) : index + _CONTEXT_AFTER])
    return None


def tail(log: str) -> str:
    return "\n".join(log.splitlines()[-_CONTEXT_AFTER:])
