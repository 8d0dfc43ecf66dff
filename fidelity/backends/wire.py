"""Messages between interpreters: one line of JSON, then the arrays' raw bytes. Never pickle."""

import json
import math
from typing import Any

import numpy as np

from fidelity.backends.call import known


def send(stream: Any, message: Any) -> None:
    """`message` is JSON with arrays anywhere in it."""
    arrays: list[np.ndarray] = []

    def described(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array)
        return {"": [array.dtype.name, array.shape]}

    line = json.dumps(message, default=described).encode() + b"\n"
    stream.write(b"".join([line, *(array.tobytes() for array in arrays)]))
    stream.flush()


def receive(stream: Any) -> Any:
    def with_array(table: dict[str, Any]) -> Any:
        if "" not in table:
            return table
        dtype, shape = table[""]
        size = np.dtype(known(dtype)).itemsize * math.prod(shape)
        if len(data := stream.read(size)) != size:
            raise EOFError
        return np.frombuffer(data, dtype).reshape(shape)

    if not (line := stream.readline()):
        raise EOFError
    return json.loads(line, object_hook=with_array)
