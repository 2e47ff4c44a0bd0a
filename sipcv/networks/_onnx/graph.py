"""Builds ONNX graphs from NumPy arrays and runs them, without Torch.

Graphs are built only by sipcv's code and never read from a file, so a model file cannot make the runtime loop or read
a path. The few messages of ``onnx.proto`` that are needed are encoded here, because importing ``onnx`` takes 0.8 s.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

_IR_VERSION = 9
_OPSET_VERSIONS = {"": 20, "com.microsoft": 1}
_DATA_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7, "float16": 10}  # TensorProto.DataType
_INPUT_NAME = "pixels"
_LOG_SEVERITY_ERROR = 3

Message = list[bytes | memoryview]
"""The encoded chunks of a protobuf message. They are joined only once, to avoid copying the weights."""
Attribute = float | int | str | list[int]


class _WireType:
    VARINT = 0
    LENGTH_DELIMITED = 2
    FIXED32 = 5


class _AttributeType:
    FLOAT = 1
    INT = 2
    STRING = 3
    INTS = 7


# Each class below lists field numbers of the message of the same name in onnx.proto.


class _ModelProto:
    IR_VERSION = 1
    GRAPH = 7
    OPSET_IMPORT = 8


class _OperatorSetIdProto:
    DOMAIN = 1
    VERSION = 2


class _GraphProto:
    NODE = 1
    NAME = 2
    INITIALIZER = 5
    INPUT = 11
    OUTPUT = 12


class _NodeProto:
    INPUT = 1
    OUTPUT = 2
    OP_TYPE = 4
    ATTRIBUTE = 5
    DOMAIN = 7


class _AttributeProto:
    NAME = 1
    F = 2
    I = 3  # noqa: E741
    S = 4
    INTS = 8
    TYPE = 20


class _TensorProto:
    DIMS = 1
    DATA_TYPE = 2
    NAME = 8
    RAW_DATA = 9


class _ValueInfoProto:
    NAME = 1
    TYPE = 2


class _TypeProto:
    TENSOR_TYPE = 1

    class Tensor:
        ELEM_TYPE = 1
        SHAPE = 2


class _TensorShapeProto:
    DIM = 1

    class Dimension:
        DIM_VALUE = 1


class Graph:
    """A graph whose input is one square RGB image. Each ``add_`` method returns the name of the new value."""

    def __init__(self, image_size: int) -> None:
        self.image_size = image_size
        self._fields: Message = []
        self._value_count = 0

    def add_input(self) -> str:
        """Convert the input to floats from 0 to 255, of shape (1, 3, image_size, image_size)."""
        return self.add_float_cast(self.add_node("Transpose", _INPUT_NAME, perm=[0, 3, 1, 2]))

    def add_float_cast(self, value: str | NDArray[Any]) -> str:
        return self.add_node("Cast", value, to=_DATA_TYPES["float32"])

    def add_node(self, operator: str, *inputs: str | NDArray[Any], domain: str = "", **attributes: Attribute) -> str:
        """Add a node with one output. Arrays among ``inputs`` become initialisers."""
        node: Message = []
        for value in inputs:
            input_name = value if isinstance(value, str) else self._add_initialiser(value)
            node += _encode_field(_NodeProto.INPUT, input_name)
        output_name = self._generate_name()
        node += _encode_field(_NodeProto.OUTPUT, output_name)
        node += _encode_field(_NodeProto.OP_TYPE, operator)
        node += _encode_field(_NodeProto.DOMAIN, domain)
        for name, attribute in attributes.items():
            node += _encode_field(_NodeProto.ATTRIBUTE, _encode_attribute(name, attribute))
        self._fields += _encode_field(_GraphProto.NODE, node)
        return output_name

    def to_bytes(self, *output_names: str) -> bytes:
        """Serialise the graph as a ModelProto with these float32 outputs."""
        input_shape = (1, self.image_size, self.image_size, 3)
        graph = self._fields + _encode_field(_GraphProto.NAME, "sipcv")
        graph += _encode_field(_GraphProto.INPUT, _encode_value_info(_INPUT_NAME, "uint8", input_shape))
        for name in output_names:
            graph += _encode_field(_GraphProto.OUTPUT, _encode_value_info(name, "float32"))
        model = _encode_field(_ModelProto.IR_VERSION, _IR_VERSION)
        model += _encode_field(_ModelProto.GRAPH, graph)
        for domain, version in _OPSET_VERSIONS.items():
            opset = _encode_field(_OperatorSetIdProto.DOMAIN, domain)
            opset += _encode_field(_OperatorSetIdProto.VERSION, version)
            model += _encode_field(_ModelProto.OPSET_IMPORT, opset)
        return b"".join(model)

    def _add_initialiser(self, array: NDArray[Any]) -> str:
        name = self._generate_name()
        tensor: Message = []
        for size in array.shape:
            tensor += _encode_field(_TensorProto.DIMS, size)
        tensor += _encode_field(_TensorProto.DATA_TYPE, _DATA_TYPES[array.dtype.name])
        tensor += _encode_field(_TensorProto.NAME, name)
        tensor += _encode_field(_TensorProto.RAW_DATA, [array.ravel().view(np.uint8).data])
        self._fields += _encode_field(_GraphProto.INITIALIZER, tensor)
        return name

    def _generate_name(self) -> str:
        self._value_count += 1
        return f"v{self._value_count}"


class Session:
    """Runs a graph on the calling thread only, so that results do not depend on the number of cores."""

    def __init__(self, graph: Graph, *output_names: str) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_SEVERITY_ERROR
        self._session = onnxruntime.InferenceSession(graph.to_bytes(*output_names), options, ["CPUExecutionProvider"])

    def __call__(self, image: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        return list(self._session.run(None, {_INPUT_NAME: image[None]}))


def _encode_attribute(name: str, value: Attribute) -> Message:
    message = _encode_field(_AttributeProto.NAME, name)
    if isinstance(value, float):
        message += [_encode_tag(_AttributeProto.F, _WireType.FIXED32), struct.pack("<f", value)]
        attribute_type = _AttributeType.FLOAT
    elif isinstance(value, int):
        message += _encode_field(_AttributeProto.I, value)
        attribute_type = _AttributeType.INT
    elif isinstance(value, str):
        message += _encode_field(_AttributeProto.S, value)
        attribute_type = _AttributeType.STRING
    else:
        for item in value:
            message += _encode_field(_AttributeProto.INTS, item)
        attribute_type = _AttributeType.INTS
    return message + _encode_field(_AttributeProto.TYPE, attribute_type)


def _encode_value_info(name: str, data_type: str, shape: tuple[int, ...] = ()) -> Message:
    tensor_type = _encode_field(_TypeProto.Tensor.ELEM_TYPE, _DATA_TYPES[data_type])
    if shape:
        dimensions: Message = []
        for size in shape:
            dimension = _encode_field(_TensorShapeProto.Dimension.DIM_VALUE, size)
            dimensions += _encode_field(_TensorShapeProto.DIM, dimension)
        tensor_type += _encode_field(_TypeProto.Tensor.SHAPE, dimensions)
    value_type = _encode_field(_TypeProto.TENSOR_TYPE, tensor_type)
    return _encode_field(_ValueInfoProto.NAME, name) + _encode_field(_ValueInfoProto.TYPE, value_type)


def _encode_field(field_number: int, value: int | str | Message) -> Message:
    """Encode one field in the protobuf wire format. An integer ``value`` must be non-negative."""
    if isinstance(value, int):
        return [_encode_tag(field_number, _WireType.VARINT) + _encode_varint(value)]
    chunks: Message = [value.encode()] if isinstance(value, str) else value
    length = sum(map(len, chunks))
    return [_encode_tag(field_number, _WireType.LENGTH_DELIMITED) + _encode_varint(length), *chunks]


def _encode_tag(field_number: int, wire_type: int) -> bytes:
    return _encode_varint(field_number << 3 | wire_type)


def _encode_varint(value: int) -> bytes:
    """Encode 7 bits per byte, least significant first. The high bit marks a continuation."""
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
