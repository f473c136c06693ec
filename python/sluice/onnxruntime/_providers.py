"""Execution providers, as devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._core import default_device
from ._options import unsupported

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Settings = Mapping[str, Any]
Providers = Sequence[str | tuple[str, Settings]]

HARMLESS_SETTINGS = {
    "arena_extend_strategy",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "use_arena",
}


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CPU] if default_device() == "cpu" else [CUDA, CPU]


def get_device() -> str:
    return "CPU" if default_device() == "cpu" else "GPU"


def choose(
    providers: Providers | None, settings: Sequence[Settings] | None
) -> tuple[str, dict[str, str]]:
    """The first provider that is available, and its settings."""
    pairs = [(p, {}) if isinstance(p, str) else p for p in providers or [CPU]]
    if settings is not None:
        if len(settings) != len(pairs):
            raise ValueError("providers and provider_options differ in length")
        pairs = [(name, own) for (name, _), own in zip(pairs, settings, strict=True)]
    for name, own in pairs:
        if name == CPU or name in get_available_providers():
            return name, {key: str(value) for key, value in own.items()}
        warnings.warn(f"the provider {name!r} is not available", stacklevel=3)
    # ONNX Runtime falls back to the CPU too.
    return CPU, {}


def session_options(provider: str, settings: dict[str, str]) -> dict[str, Any]:
    known = HARMLESS_SETTINGS | (
        {"device_id", "use_tf32"} if provider == CUDA else set()
    )
    if unknown := sorted(settings.keys() - known):
        raise unsupported(f"the option {unknown[0]!r} of {provider}")
    if provider == CPU:
        return {}
    return {
        "device": "cuda:" + settings.get("device_id", "0"),
        "allow_tf32": settings.get("use_tf32", "0") not in ("0", "False"),
    }
