"""Finds this machine's CUDA libraries and, when run, describes the machine."""

import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Callable
from importlib import metadata, util
from pathlib import Path

PACKAGES = ("numpy", "onnx", "torch", "triton", "jax", "transformers")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def library_path() -> str:
    """LD_LIBRARY_PATH, then Python's NVIDIA packages, then the toolkit."""
    nvidia = util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    wheels = [str(lib) for root in roots for lib in sorted(Path(root).glob("*/lib"))]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *wheels, "/usr/local/cuda/lib64"]
    return ":".join(filter(None, folders))


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def cards() -> str:
    fields = "name,memory.total,compute_cap,driver_version"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    return "; ".join(subprocess.check_output(command, text=True).splitlines())


def nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL("libnvrtc.so.13").nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def library_version(library: str, function: str) -> str:
    number = ctypes.CDLL(library)[function]()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def packages() -> str:
    present = [name for name in PACKAGES if any(metadata.distributions(name=name))]
    versions = [f"{name} {metadata.version(name)}" for name in present]
    return ", ".join([platform.python_version(), *versions])


FACTS: dict[str, Callable[[], str]] = {
    "system": platform.platform,
    "CPU": lambda: f"{cpu_name()}, {cores()} cores",
    "Python": packages,
    "GPU, driver": cards,
    "NVRTC": nvrtc_version,
    "cuBLASLt": lambda: library_version("libcublasLt.so.13", "cublasLtGetVersion"),
    "cuDNN": lambda: library_version("libcudnn.so.9", "cudnnGetVersion"),
}

if __name__ == "__main__":
    for title, find in FACTS.items():
        try:
            fact = find()
        except (OSError, subprocess.CalledProcessError) as error:
            fact = f"unknown: {error}"
        print(f"{title:<13}{fact}", flush=True)
