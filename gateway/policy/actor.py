"""Runs a learned policy. This is the only module that imports onnxruntime."""

import hashlib
import os

import numpy as np

from gateway.core.records import Floats
from gateway.errors import PolicyError
from gateway.policy.metadata import Metadata, layout

# Its Linux wheel reports to its maker unless this is set before the first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_FATAL_ONLY = 4  # onnxruntime's errors reach the user as exceptions, so it need not log them too


class Actor:
    """An ONNX graph from a batch of states to a batch of actions in [-1, 1], with its metadata."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content = content
        self.name = name
        self.digest = hashlib.sha256(content).hexdigest()[:12]
        self._session = _open(content)
        self.metadata = Metadata.parse(self._session.get_modelmeta().custom_metadata_map)
        self.inputs = layout(self.metadata.state)
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1 or len(outputs) != 1:
            raise PolicyError("its graph should have one input and one output")
        self._input, self._outputs = inputs[0].name, [outputs[0].name]
        self._classes = len(self.metadata.site.classes)

    def act(self, states: Floats) -> Floats:
        """The action for each row of `states`. Raises `PolicyError`."""
        try:
            actions: Floats = self._session.run(self._outputs, {self._input: states})[0]
        except Exception as error:  # onnxruntime's exceptions share no base of their own
            raise PolicyError(f"its graph failed: {_cause(error)}") from None
        shape = (len(states), self._classes)
        if getattr(actions, "shape", None) != shape or actions.dtype != np.float32:
            raise PolicyError("its graph should answer with one float32 for each class")
        return actions


def _open(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # A policy is one file. No tensor can be read from below a path that is not a folder.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    try:
        return onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise PolicyError(f"not a whole, self-contained ONNX model: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).split(" : ", 3)[-1].split())[:300]
