"""ONNX Runtime's interface for inference, run by Sluice.

Write `import sluice.onnxruntime as ort`. For code that imports onnxruntime itself,
call `install()` first.
"""

import sys

from ._options import ExecutionMode as ExecutionMode
from ._options import ExecutionOrder as ExecutionOrder
from ._options import GraphOptimizationLevel as GraphOptimizationLevel
from ._options import RunOptions as RunOptions
from ._options import SessionOptions as SessionOptions
from ._options import unsupported as _unsupported
from ._providers import get_all_providers as get_all_providers
from ._providers import get_available_providers as get_available_providers
from ._providers import get_device as get_device
from ._session import InferenceSession as InferenceSession
from ._session import ModelMetadata as ModelMetadata
from ._session import NodeArg as NodeArg

# Of the interface that this follows, since clients choose their way by it.
__version__ = "1.32.0"


def install() -> None:
    """Makes `import onnxruntime` give this module, for the rest of the process."""
    if sys.modules.get("onnxruntime", sys.modules[__name__]).__name__ != __name__:
        raise RuntimeError("onnxruntime has been imported; call install() before that")
    for name, module in list(sys.modules.items()):
        if name.startswith(__name__):
            sys.modules[name.removeprefix("sluice.")] = module


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, as there is no such log."""


def disable_telemetry_events() -> None:
    """Does nothing, as Sluice sends none."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing, as there is no such log."""


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | None = None,
) -> None:
    """Does nothing, as Sluice opens CUDA's libraries when it first needs them."""
    if directory:
        raise _unsupported("preload_dlls from a directory; add it to LD_LIBRARY_PATH")
