"""InferenceSession, over a family of programs."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._core import OnnxDescription, Session, describe_onnx, import_onnx_family
from . import _providers
from ._options import RunOptions, SessionOptions, unsupported
from .capi import onnxruntime_pybind11_state as errors


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    """Runs a model for inputs of any size. Each new size is planned once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[_providers.Settings] | None = None,
        **kwargs: Any,
    ) -> None:
        # Sluice has none of the optimisers that could be named.
        if unknown := sorted(
            kwargs.keys() - {"disabled_optimizers", "enable_fallback"}
        ):
            raise unsupported(f"the argument {unknown[0]!r}")
        self._options = sess_options or SessionOptions()
        self._provider, self._settings = _providers.choose(providers, provider_options)
        if isinstance(path_or_bytes, bytes):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model.onnx").write_bytes(path_or_bytes)
                self._open(Path(folder, "model.onnx"))
        else:
            self._open(Path(path_or_bytes))

    def _open(self, path: Path) -> None:
        options = self._options._for_session()
        options |= _providers.session_options(self._provider, self._settings)
        try:
            self._model = describe_onnx(path)
        except FileNotFoundError as error:
            raise errors.NoSuchFile(str(error)) from None
        except ValueError as error:
            raise errors.InvalidProtobuf(str(error)) from None
        # ONNX Runtime passes over the override of a name that the model lacks.
        names = {extent for value in self._model.inputs for extent in value.shape or []}
        self._dims = {k: size for k, size in self._options._dims.items() if k in names}
        try:
            self._session = Session(
                import_onnx_family(path, dims=self._dims), **options
            )
        except NotImplementedError as error:
            raise errors.NotImplemented(str(error)) from None
        except ValueError as error:
            raise errors.InvalidGraph(str(error)) from None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. Calls from several threads take turns."""
        if run_options is not None and run_options.terminate:
            raise errors.Fail("RunOptions.terminate is set")
        try:
            outputs = self._session.run(input_feed)
        except (ValueError, IndexError) as error:
            if fed := sorted(input_feed.keys() & self._model.initialized_inputs):
                raise unsupported(f"feeding the initializer {fed[0]!r}") from None
            raise errors.InvalidArgument(str(error)) from None
        if not output_names:
            return list(outputs.values())
        try:
            return [outputs[name] for name in output_names]
        except KeyError as error:
            raise errors.InvalidArgument(f"the model has no output {error}") from None

    def _node_args(self, values: list[OnnxDescription.Value]) -> list[NodeArg]:
        def extent(given: int | str) -> int | str | None:
            return (
                given
                if isinstance(given, int)
                else self._dims.get(given, given or None)
            )

        return [
            NodeArg(v.name, v.type, [extent(e) for e in v.shape or []]) for v in values
        ]

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._node_args(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None is: every initializer is a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        model = self._model
        return ModelMetadata(
            model.metadata,
            model.description,
            model.domain,
            model.graph_description,
            model.graph_name,
            model.producer_name,
            model.version,
        )

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._provider == _providers.CPU:
            return {_providers.CPU: dict(self._settings)}
        return {self._provider: {"device_id": "0"} | self._settings, _providers.CPU: {}}

    def set_providers(
        self,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[_providers.Settings] | None = None,
    ) -> None:
        """Accepts only what the session has."""
        chosen = _providers.choose(providers, provider_options)
        if chosen != (self._provider, self._settings):
            raise unsupported("set_providers to another provider; make a new session")

    def disable_fallback(self) -> None:
        """Does nothing, as a run never moves to another device."""

    def get_session_options(self) -> SessionOptions:
        return self._options
