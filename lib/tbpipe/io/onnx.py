"""Opening ONNX graphs."""

import os

import onnxruntime


def open_session(graph: bytes, thread_count: int | None = None) -> onnxruntime.InferenceSession:
    """Open a serialized graph on the CPU. By default it uses the threads that the process was allocated."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or int(os.environ.get("OMP_NUM_THREADS", "0").partition(",")[0] or 0)
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
