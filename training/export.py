"""Turns a trained actor into a policy: one ONNX file, which holds nothing of this machine."""

import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from gateway.policy.metadata import Metadata
from training.csac.networks import GaussianActor

# Old enough for any onnxruntime that the gateway accepts.
_OPSET = 17
_IR_VERSION = 8


def export(actor: GaussianActor, metadata: Metadata) -> bytes:
    """The deterministic actor, from [batch, inputs] states to [batch, classes] actions."""
    graph = _Chain("state")
    graph.apply("Sub", actor.standardiser.centre)
    graph.apply("Mul", actor.standardiser.gain)
    for weight, bias in actor.body.layers[:-1]:
        graph.apply("Gemm", weight[0], bias[0, 0])
        graph.apply("Relu")
    weight, bias = actor.body.layers[-1]
    graph.apply("Gemm", weight[0, :, : actor.classes], bias[0, 0, : actor.classes])  # the means
    graph.apply("Tanh", output="action")
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "actor",
            [_batch_of("state", len(actor.standardiser.centre))],
            [_batch_of("action", actor.classes)],
            graph.constants,
        ),
        producer_name="csac-train",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    return _serialise(model, metadata)


def relabel(content: bytes, metadata: Metadata) -> bytes:
    """The same graph with other metadata."""
    return _serialise(onnx.load_from_string(content), metadata)


class _Chain:
    """Operators that each take the output of the one before."""

    def __init__(self, source: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._last = source

    def apply(self, operator: str, *operands: Tensor, output: str = "") -> None:
        output = output or f"{operator.lower()}{len(self.nodes)}"
        names = [f"{output}.{index}" for index in range(len(operands))]
        for operand, name in zip(operands, names, strict=True):
            self.constants.append(numpy_helper.from_array(operand.detach().numpy(), name))
        self.nodes.append(helper.make_node(operator, [self._last, *names], [output]))
        self._last = output


def _batch_of(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


def _serialise(model: onnx.ModelProto, metadata: Metadata) -> bytes:
    helper.set_model_props(model, metadata.properties())
    content: bytes = model.SerializeToString()
    return content
