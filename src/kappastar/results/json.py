"""Strict JSON, which has no infinity and no NaN: we write "inf" and null."""

import json
import math
from collections.abc import Mapping
from typing import Any


def strict_json(document: object, **layout: Any) -> str:
    """The document as text. `layout` is for `json.dumps`, as in indent=2."""
    return json.dumps(_finite(document), allow_nan=False, **layout)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(float(value))
    return value
