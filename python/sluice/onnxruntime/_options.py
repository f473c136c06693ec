"""Options. One that cannot change a result is accepted, and any other is refused."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

# How the keys start that tune threads, memory and loading.
HARMLESS_KEYS = (
    "memory.",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)
SLUICE_KEYS = ("sluice.memory_budget", "sluice.total_memory")


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def unsupported(name: str) -> NotImplementedError:
    return NotImplementedError(f"sluice.onnxruntime does not support {name}")


@dataclass(slots=True)
class SessionOptions:
    """The entries "sluice.memory_budget" and "sluice.total_memory" take sizes."""

    intra_op_num_threads: int = 0

    # These are ignored.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = (
        GraphOptimizationLevel.ORT_ENABLE_ALL
    )
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    # These ask for files that Sluice does not write, so a session refuses them.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key not in SLUICE_KEYS and not key.startswith(HARMLESS_KEYS):
            raise unsupported(f"the session's entry {key!r}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def _for_session(self) -> dict[str, Any]:
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                raise unsupported(f"SessionOptions.{name}")
        sizes = {key.split(".")[1]: self._entries.get(key) for key in SLUICE_KEYS}
        return {"threads": self.intra_op_num_threads, **sizes}


@dataclass(slots=True)
class RunOptions:
    """`terminate` refuses a run, but does not stop one that has begun."""

    terminate: bool = False

    # These are ignored.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        if not key.startswith(HARMLESS_KEYS):
            raise unsupported(f"the run's entry {key!r}")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the run's options have no entry {key!r}")
        return self._entries[key]
