"""Messages between interpreters: one line of JSON, then the arrays' raw bytes. Never pickle."""

import json
import math
from typing import Any

import numpy as np


def send(stream: Any, header: Any, arrays: dict[str, np.ndarray]) -> None:
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    line = json.dumps([header, layout]).encode() + b"\n"
    stream.write(b"".join([line, *(array.tobytes() for array in arrays.values())]))
    stream.flush()


def receive(stream: Any) -> tuple[Any, dict[str, np.ndarray]]:
    line = stream.readline()
    if not line:
        raise EOFError
    header, layout = json.loads(line)
    arrays = {}
    for name, dtype, shape in layout:
        size = np.dtype(dtype).itemsize * math.prod(shape)
        data = stream.read(size)
        if len(data) != size:
            raise EOFError
        arrays[name] = np.frombuffer(data, dtype).reshape(shape)
    return header, arrays


def pack(call: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A `Call` as a header and arrays."""
    arrays = {k: v for k, v in call.arguments.items() if isinstance(v, np.ndarray)}
    constants = {k: None if k in arrays else v for k, v in call.arguments.items()}
    header = call._asdict() | {"arguments": constants, "cotangent": None}
    return header, arrays | ({} if call.cotangent is None else {"": call.cotangent})


def unpack(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of the `Call` that was packed."""
    return header | {
        "cotangent": arrays.pop("", None),
        "arguments": header["arguments"] | arrays,
        "differentiated": tuple(header["differentiated"]),
        "keywords": tuple(map(tuple, header["keywords"])),
    }
