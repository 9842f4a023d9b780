"""Turn columns of whole numbers into text that a browser unpacks by itself. assets/js/columns.js reads them."""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

import numpy as np


def pack(values: np.ndarray) -> str:
    """Numbers from 0 to 2^32: all the lowest bytes, then the next ones, for as many as the largest number needs."""
    values = np.asarray(values).astype(np.uint32)
    places = range(0, max(1, int(values.max(initial=0)).bit_length()), 8)
    # Spots are too noisy to repeat each other, so looking only for runs is both smaller and quicker.
    return _deflate(((values >> place).astype(np.uint8).tobytes() for place in places), zlib.Z_RLE)


def pack_steps(values: np.ndarray) -> str:
    """For numbers that lie near their predecessors. A step up is stored as an even number, and a step down as odd."""
    steps = np.diff(np.asarray(values).astype(np.int64), prepend=0)
    return pack(2 * np.abs(steps) - (steps < 0))


def pack_json(value: Any) -> str:
    return _deflate([json.dumps(value, separators=(",", ":")).encode()], zlib.Z_DEFAULT_STRATEGY)


def _deflate(parts: Iterable[bytes], strategy: int) -> str:
    stream = zlib.compressobj(strategy=strategy)
    blocks = [stream.compress(part) + stream.flush(zlib.Z_BLOCK) for part in parts]
    return b64encode(b"".join([*blocks, stream.flush()])).decode()
