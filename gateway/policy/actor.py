"""Runs a learned policy. This is the only module that imports onnxruntime."""

import os
from typing import Any

import numpy as np

from gateway.core.records import Floats, Rule
from gateway.errors import PolicyError
from gateway.policy.metadata import Metadata, layout
from gateway.policy.names import digest_of

_FATAL_ONLY = 4  # onnxruntime's errors reach the user as exceptions, so it need not log them too


class Actor:
    """An ONNX graph from a batch of states to a batch of actions in [-1, 1], with its metadata."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content = content
        self.name = name
        self.digest = digest_of(content)
        self._session = _open(content)
        try:  # onnxruntime decodes a model's text only when it is asked for
            properties = self._session.get_modelmeta().custom_metadata_map
            inputs = [each.name for each in self._session.get_inputs()]
            outputs = [each.name for each in self._session.get_outputs()]
        except UnicodeDecodeError:
            raise PolicyError("its metadata is damaged: not UTF-8 text") from None
        self.metadata = Metadata.parse(properties)
        self.inputs = layout(self.metadata.state)
        if len(inputs) != 1 or len(outputs) != 1:
            raise PolicyError("its graph should have one input and one output")
        self._input, self._outputs = inputs[0], outputs
        self._action_size = self.metadata.action_size
        self.rule = Rule[(self.metadata.rule or "actor").upper()]  # that the core is set to
        self._run = load_runtime().RunOptions()
        self._run.log_severity_level = _FATAL_ONLY

    def interrupt(self) -> None:
        """From any thread, make `act` give up before its next operator, now and from now on."""
        self._run.terminate = True

    def act(self, states: Floats) -> Floats:
        """The action for each row of `states`. Raises `PolicyError`."""
        try:
            actions: Floats = self._session.run(self._outputs, {self._input: states}, self._run)[0]
        except Exception as error:  # onnxruntime's exceptions share no base of their own
            if self._run.terminate:
                raise PolicyError("it took too long to answer, and was interrupted") from None
            raise PolicyError(f"its graph failed: {_cause(error)}") from None
        shape = (len(states), self._action_size)
        if getattr(actions, "shape", None) != shape or actions.dtype != np.float32:
            raise PolicyError(f"its graph should answer with {self._action_size} float32 numbers")
        return actions


def load_runtime() -> Any:
    """onnxruntime. The first call holds the GIL for some 40 ms, on whichever thread makes it."""
    # Its Linux wheel reports to its maker unless this is set before the first import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise PolicyError(f"onnxruntime will not load: {error}") from None
    return onnxruntime


def _open(content: bytes) -> Any:
    onnxruntime = load_runtime()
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
