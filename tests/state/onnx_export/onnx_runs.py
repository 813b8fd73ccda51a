"""Running exported models in ONNX Runtime."""

import onnx
import onnxruntime


def open_session(model):
    """For a model or a path. ONNX's own checker sees it first."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model, "protobuf")
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def exported(model, folder):
    model.to_onnx(folder / "model.onnx")
    return open_session(folder / "model.onnx")


def run(session, **inputs):
    return session.run(["outputs"], inputs)[0]


def describe(values):
    return [(value.name, value.type, value.shape) for value in values]
