"""Tuberculosis severity scores and CT reports from chest CT. For research, not diagnosis."""

import os

import lazy_loader

# onnxruntime sends telemetry from a thread that it starts on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# __init__.pyi lists the public names. Each is imported on first use, so that a job pays only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
