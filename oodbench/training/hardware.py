"""Which devices to train on, and in which precision. A Linux machine without a GPU never imports torch."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from oodbench.errors import UsageError, unknown

PRECISIONS = ("float32", "bfloat16")
_GPU_NODES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


@dataclass(frozen=True)
class Hardware:
    devices: tuple[str, ...]
    precision: str

    @property
    def is_gpu(self) -> bool:
        return self.devices != ("cpu",)


def choose_hardware(device: str | None = None, precision: str | None = None) -> Hardware:
    """By default every visible GPU or else the CPU, in bfloat16 where that runs natively."""
    if precision not in (None, *PRECISIONS):
        raise unknown("precision", str(precision), PRECISIONS)
    if device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise unknown("device", device, ("cpu", "cuda", "cuda:0"))
    gpus = {} if device == "cpu" else _gpus()
    if device is not None and device.startswith("cuda"):
        visible = ", ".join(gpus) or "none"
        gpus = {name: native for name, native in gpus.items() if device in ("cuda", name)}
        if not gpus:
            raise UsageError(
                f"there is no device {device}; the visible GPUs are: {visible}. Try --device cpu."
            )
    native = (
        all(gpus.values()) if gpus else bool({"avx512_bf16", "amx_bf16"} & set(_cpu_field("flags").split()))
    )
    return Hardware(tuple(gpus) or ("cpu",), precision or ("bfloat16" if native else "float32"))


def _gpus() -> dict[str, bool]:
    """Each visible GPU, and whether it has bfloat16."""
    if sys.platform == "linux" and not any(Path(node).exists() for node in _GPU_NODES):
        return {}
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {f"cuda:{index}": torch.cuda.get_device_capability(index)[0] >= 8 for index in range(count)}


def gpu_bytes(device: str) -> int:
    import torch

    return torch.cuda.get_device_properties(device).total_memory


def _cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(rf"^{name}\s*: (.*)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return match[1] if match else ""


def hardware_name(device: str) -> str:
    """Trainings are expected to agree bit for bit only where this name and the versions are the same."""
    import torch

    if device != "cpu":
        return torch.cuda.get_device_name(device)
    name = _cpu_field("model name") or platform.processor() or platform.machine()
    # Virtual machines often give one name to several generations of a processor.
    generation = (
        f"family {_cpu_field('cpu family')} model {_cpu_field('model')}" if _cpu_field("model") else ""
    )
    limits = [f"{key}={os.environ[key]}" for key in ("ONEDNN_MAX_CPU_ISA", "MKL_CBWR") if key in os.environ]
    return ", ".join(filter(None, (name, generation, torch.backends.cpu.get_cpu_capability(), *limits)))
