"""What commands print: answers on standard output, everything else on standard error."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kappastar.errors import InputError
from kappastar.results.json import strict_json
from kappastar.results.tables import plain


def show(result: Any, *, as_json: bool) -> None:
    """Print a result: `str` gives its text, and `to_dict` its JSON."""
    if as_json:
        print_json(result.to_dict())
    else:
        say(str(result))


def show_shape(source: object, shape: Sequence[int], as_json: bool, axes: str = "") -> None:
    """End an answer with the shape that was read, in which a label taken for data would show."""
    from kappastar.io.limits import describe_shape

    line = f"Read {source} as {describe_shape(shape)}{axes and f' ({axes})'}."
    (note if as_json else say)(plain(line))


def show_shapes(shapes: Mapping[str, Sequence[int]], as_json: bool) -> None:
    """On one line if they are all the same."""
    if len(shapes) > 1 and len(distinct := set(shapes.values())) == 1:
        shapes = {f"each of {len(shapes):,} matrices": distinct.pop()}
    for name, shape in shapes.items():
        show_shape(name, shape, as_json)


def say(text: str) -> None:
    """Print part of the answer."""
    try:
        print("\n".join(map(plain, text.split("\n"))), flush=True)
    except OSError as error:
        # Otherwise Python would try the buffered text again at exit, and fail there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # `| head` is no failure, least of all a proof's
            raise InputError(
                f"cannot write the answer: {error.strerror}. Send it to another place."
            ) from error


def note(text: str) -> None:
    """Print a remark that is no part of the answer, on one line whatever names it holds."""
    with suppress(OSError):  # A closed terminal must not cost the user the files.
        print(plain(text), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    """Print strict JSON, in which infinity is "inf" and NaN is null."""
    say(strict_json(document, indent=2))
