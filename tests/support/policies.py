"""Policy files that are built to misbehave."""

import json

import onnx.parser
from onnx import helper

from gateway.policy.metadata import KEY, Metadata, Series, TrainedFor

# Each is the body of a graph from `state` to `action`, given `zeros` in the shape of an action.
CONSTANT = "bias = Constant<value_floats = {values}>()  action = Add(zeros, bias)"
RANDOM = "action = RandomUniformLike<low = -1.0, high = 1.0>(zeros)"
NAN = "action = Div(zeros, zeros)"
# These do nothing odd unless the first input, the top class's backlog, is small but not zero.
_WHEN_BUSY = """
    index = Constant<value_ints = [0]>()
    first = GatherND(state, origin)
    low = Constant<value_float = 0.0>()  high = Constant<value_float = 0.002>()
    above = Greater(first, low)  below = Less(first, high)  odd = And(above, below)
    count = Cast<to = 7>(odd)
"""
RAISES = (
    _WHEN_BUSY
    + """
    far = Constant<value_int = 1000>()  row = Mul(count, far)  rows = Unsqueeze(row, index)
    action = Gather(zeros, rows)
"""
)
SPINS = (
    _WHEN_BUSY
    + """
    many = Constant<value_int = {turns}>()  turns = Mul(count, many)
    action = Loop(turns, odd, zeros) <body = spin (int64 turn, bool on, float[N, M] x)
        => (bool still, float[N, M] y) {{ still = Identity(on)  y = Tanh(x) }}>
"""
)


def build(config, body=CONSTANT, window=1, scale=1_000.0, **fields):
    """The content of a policy file for `config`. `fields` fill in the body, or the metadata."""
    classes = len(config.classes)
    metadata = Metadata(
        state=[Series(feature="backlog", window=window, scales=[scale] * classes)],
        beta=10,
        site=TrainedFor.of(config),
    )
    values = [float(each) for each in fields.pop("values", [0] * classes)]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        policy (float[N, {classes * window}] state) => (float[N, {classes}] action) {{
            origin = Constant<value_ints = [0, 0]>()
            size = Constant<value_ints = [{classes * window}, {classes}]>()
            weights = ConstantOfShape(size)
            zeros = MatMul(state, weights)
            {body.format(values=values, turns=fields.pop("turns", 0))}
        }}
    """)
    helper.set_model_props(model, {KEY: json.dumps(metadata.model_dump() | fields)})
    return model.SerializeToString()


def starving(config, victim=0):
    values = [-1 if index == victim else 1 for index in range(len(config.classes))]
    return build(config, values=values)
