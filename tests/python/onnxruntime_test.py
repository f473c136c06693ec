"""sluice.onnxruntime, with ONNX's reference evaluator for the results."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import sluice
import sluice.onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from sluice.onnxruntime.capi import onnxruntime_pybind11_state as errors

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 18], producer_name: "me", model_version: 3,
 metadata_props: ["labels": "a,b"]>
tiny (float[batch, 2] x) => (float[batch, 2] y, int64[2, ?] where)
<float[2, 2] w = {1, -2, 3, 4}> {
  product = MatMul(x, w)
  y = Relu(product)
  where = NonZero(y)
}
""")
BYTES = MODEL.SerializeToString()


@pytest.mark.parametrize("form", [bytes, str, lambda path: path])
def test_any_size_runs_from_a_path_or_bytes(tmp_path, form):
    onnx.save(MODEL, tmp_path / "model.onnx")
    session = ort.InferenceSession(
        BYTES if form is bytes else form(tmp_path / "model.onnx")
    )
    for rows in (1, 5, 0, 5):
        feed = {"x": np.arange(-3, rows * 2 - 3, dtype="f4").reshape(rows, 2)}
        y, where = ReferenceEvaluator(MODEL).run(None, feed)
        np.testing.assert_equal(session.run(None, feed), [y, where])
        np.testing.assert_equal(session.run(["where", "y"], feed), [where, y])


def test_the_model_is_described():
    session = ort.InferenceSession(BYTES, providers=["CPUExecutionProvider"])
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["batch", 2])]
    assert session.get_outputs()[1] == ort.NodeArg("where", "tensor(int64)", [2, None])
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("me", "tiny", 3)
    assert meta.custom_metadata_map == {"labels": "a,b"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_options_are_heeded_ignored_or_refused_by_name():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 4)
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = ort.InferenceSession(BYTES, options, ["TensorrtExecutionProvider"])
    assert session.get_inputs()[0].shape == [4, 2]

    with pytest.raises(NotImplementedError, match="session.set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(AttributeError, match="register_custom_ops_library"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(NotImplementedError, match="fast_math"):
        ort.InferenceSession(BYTES, None, [("CPUExecutionProvider", {"fast_math": 1})])
    options.add_session_config_entry("sluice.memory_budget", "1")
    with pytest.raises(MemoryError):
        ort.InferenceSession(BYTES, options).run(None, {"x": np.ones((4, 2), "f4")})
    ort.preload_dlls()
    with pytest.raises(NotImplementedError, match="LD_LIBRARY_PATH"):
        ort.preload_dlls(directory="cuda")
    options.enable_profiling = True
    with pytest.raises(NotImplementedError, match="enable_profiling"):
        ort.InferenceSession(BYTES, options)


def test_errors_have_onnx_runtimes_classes(tmp_path):
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"text")
    session = ort.InferenceSession(BYTES)
    with pytest.raises(errors.InvalidArgument, match='"x"'):
        session.run(None, {"x": np.ones((1, 2))})
    with pytest.raises(errors.InvalidArgument, match="'z'"):
        session.run(["z"], {"x": [[1, 2]]})


def test_feeding_an_initializer_is_refused_by_name():
    model = onnx.ModelProto.FromString(BYTES)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [2, 2]))
    session = ort.InferenceSession(model.SerializeToString())
    with pytest.raises(NotImplementedError, match="initializer 'w'"):
        session.run(None, {"x": [[1, 2]], "w": np.ones((2, 2), "f4")})


def test_install_takes_the_modules_name():
    script = """
import sluice.onnxruntime
sluice.onnxruntime.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is sluice.onnxruntime
assert InvalidArgument.__module__.startswith("sluice.")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_imports_at_one_size(tmp_path):
    model = onnx.ModelProto.FromString(BYTES)
    del model.graph.output[1], model.graph.node[2]
    onnx.save(model, tmp_path / "model.onnx")
    program = sluice.import_onnx(tmp_path / "model.onnx", dims={"batch": 3})
    assert program.outputs == {"y": sluice.f32[3, 2]}
    assert program.weights()["w"].tolist() == [[1, -2], [3, 4]]
    narrow = sluice.Session(sluice.narrow_weights(program, "f16"))
    assert narrow.run({"x": np.ones((3, 2), "f4")})["y"].tolist() == [[4, 2]] * 3
