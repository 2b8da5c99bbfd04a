"""Running exported files in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

TYPES = {"float": "f4", "double": "f8", "int32": "i4", "int64": "i8", "bool": "?", "string": "O"}


def session_of(content):
    onnx.checker.check_model(model := onnx.load_from_string(content), full_check=True)
    assert {each.domain for each in model.opset_import} <= {"", "ai.onnx.ml"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def outputs_of(content, inputs):
    """`inputs` are arrays in the file's order, or by name. Each gets the type that it declares."""
    session = session_of(content)
    feed = {
        each.name: np.array(
            inputs[each.name if isinstance(inputs, dict) else i], TYPES[each.type[7:-1]]
        )
        for i, each in enumerate(session.get_inputs())
    }
    return session.run(None, feed)
