"""Turns a trained actor into a policy: one ONNX file, which holds nothing of this machine."""

from typing import NamedTuple

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from gateway.config import Config
from gateway.core.records import Floats, Rule
from gateway.policy.loading import policy_name
from gateway.policy.metadata import Metadata, Series
from training.csac.networks import GaussianActor
from training.environment.task import Task

# Old enough for any onnxruntime that the gateway accepts.
_OPSET = 17
_IR_VERSION = 8
_SATURATED = 20  # whose tanh is exactly 1


class Trim(NamedTuple):
    """An affine function of the state, which is added to the actor's means."""

    weights: Floats
    biases: Floats


def export(actor: GaussianActor, task: Task, trim: Trim | None = None) -> bytes:
    """The deterministic actor, from a batch of states to a batch of whole actions."""
    places = torch.eye(len(task.fixed))[task.learned]
    weight, bias = (each[0, :, : actor.numbers] @ places for each in actor.body.layers[-1])
    bias = bias[0] + _SATURATED * torch.from_numpy(task.fixed).nan_to_num()
    graph = _Chain()
    added: Tensor | str = bias
    if trim:
        slopes, offsets = (torch.from_numpy(each) @ places for each in trim)
        added = graph.apply("Gemm", slopes, offsets + bias)
    graph.apply("Sub", actor.standardiser.centre, source="state")
    graph.apply("Mul", actor.standardiser.gain)
    for hidden_weight, hidden_bias in actor.body.layers[:-1]:
        graph.apply("Gemm", hidden_weight[0], hidden_bias[0, 0])
        graph.apply("Relu")
    graph.apply("Gemm", weight, added)
    return _finish(graph, task.metadata, len(task.inputs), len(task.fixed))


def export_rule(config: Config, rule: Rule) -> bytes:
    """A policy file that names a rule. A gateway runs the rule itself, so the graph is idle."""
    state = [Series(feature="capacity", window=1, scales=[1])]
    graph = _Chain()
    graph.apply("MatMul", torch.zeros(1, len(config.classes)))
    metadata = Metadata.of(config, state, 1, rule=policy_name(rule))
    return _finish(graph, metadata, 1, len(config.classes))


def _finish(graph: _Chain, metadata: Metadata, inputs: int, outputs: int) -> bytes:
    graph.apply("Tanh", output="action")
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "actor",
            [_batch_of("state", inputs)],
            [_batch_of("action", outputs)],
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
    """Operators that each take the output of the one before, unless they name another source."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._last = "state"

    def apply(
        self, operator: str, *operands: Tensor | str, source: str = "", output: str = ""
    ) -> str:
        """Operands are constants, or the outputs that earlier calls returned."""
        output, names = output or f"{operator.lower()}{len(self.nodes)}", [source or self._last]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"{output}.{len(names)}")
            if isinstance(operand, Tensor):
                self.constants.append(numpy_helper.from_array(operand.detach().numpy(), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [output]))
        self._last = output
        return output


def _batch_of(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


def _serialise(model: onnx.ModelProto, metadata: Metadata) -> bytes:
    helper.set_model_props(model, metadata.properties())
    content: bytes = model.SerializeToString()
    return content
