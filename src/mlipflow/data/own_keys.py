"""A frame's other keys and per-atom arrays. They are only carried along, so they are kept as bytes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

# The marks in files that mlipflow writes.
PREDICTED = "mlipflow_predicted"  # the predicted energy: once DFT has replaced that, the mark no longer holds
GROUP = "mlipflow_group"
SETTINGS = "mlipflow_settings"  # the level of theory, as JSON
NOT_LABELS = "mlipflow_not_labels"  # own keys that look like labels
MARKS = (PREDICTED, GROUP, SETTINGS)


class OwnKeys(NamedTuple):
    info: dict[str, Any]
    arrays: dict[str, np.ndarray]  # [atoms, ...]


def pack(info: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    if not info and not arrays:
        return b""
    return orjson.dumps([info, arrays], default=_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def unpack(packed: bytes) -> OwnKeys:
    info, arrays = orjson.loads(packed) if packed else ({}, {})
    columns = {key: np.array(value) for key, value in arrays.items()}
    # JSON has null for NaN.
    return OwnKeys(info, {key: each.astype(float) if each.dtype == object else each for key, each in columns.items()})
