"""The settings of the studies: studies.toml, with the user's file laid over it."""

import math
import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from kappastar.errors import InputError

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def default_text() -> str:
    return resources.files(__package__).joinpath("studies.toml").read_text(encoding="utf-8")


def load_configuration(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The shipped settings, with those in the TOML file at `path` in their place."""
    defaults = tomllib.loads(default_text())
    if path is None:
        return defaults
    try:
        given = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return _overlaid(defaults, given, f"in {path}, ")


def _overlaid(defaults: dict[str, Any], given: dict[str, Any], place: str) -> dict[str, Any]:
    for key in given.keys() - defaults.keys():
        raise InputError(f"{place}{key} is not a setting. Choose from: {', '.join(defaults)}")
    return defaults | {key: _like(defaults[key], given[key], place + key) for key in given}


def _like(default: Any, value: Any, name: str) -> Any:
    """The value, if it has the type of the default. A lone value may stand for a list of one."""
    if isinstance(default, dict):
        if not isinstance(value, dict):
            raise InputError(f"{name} must be a table of settings, with its name in [brackets]")
        return _overlaid(default, value, name + ".")
    if isinstance(default, list):
        if value == []:
            raise InputError(f"{name} is empty; give at least one value")
        values = value if isinstance(value, list) else [value]
        return [_like(_least(default), item, name) for item in values]
    if isinstance(default, float) and type(value) is int:
        value = float(value)
    if type(value) is not type(default):
        raise InputError(f"{name} must be {_KINDS[type(default)]}, not {value!r}")
    if type(value) in (int, float):
        _check_range(default, value, name)
    return value


def _least(defaults: list[Any]) -> Any:
    return defaults[0] if isinstance(defaults[0], dict) else min(defaults)


def _check_range(default: float, value: float, name: str) -> None:
    """A setting may be zero, or negative, only where a default is."""
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value}")
    if default > 0 >= value or default == 0 > value:
        raise InputError(f"{name} must be {'above' if default else 'at least'} 0, not {value}")
