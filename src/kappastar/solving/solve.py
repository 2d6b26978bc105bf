"""The front door: x, to a tolerance on its error."""

from collections.abc import Callable
from typing import Any

from kappastar.runtime.budget import Progress
from kappastar.solving.solution import Solution
from kappastar.solving.solver import Solver


def solve(
    H: Any,
    b: Any,
    rtol: float = 1e-8,
    *,
    x0: Any = None,
    prove: bool = False,
    near_nullspace: Any = None,
    storage: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    nullspace: Any = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Solve Hx = b, by whichever of CG and a direct solve turns out the quicker.

    It returns when the estimated error, max|x − x*| / max|x|, is within `rtol`, and the relative
    residual is too, or is as small as rounding x allows.

    Args:
        H: An SPD array, SciPy sparse matrix or `LinearOperator`.
        b: A vector or several columns, real or complex. With `gram`, one with an entry for each
            row of A gives the least-squares solution.
        x0: A guess at x, in its shape.
        prove: Go on until the error is proved to be within `rtol`, and give `bounds` and a
            `certificate`. Where no proof is to be had, `proved` is false and a remark says why.
        near_nullspace: Columns that H nearly annihilates, such as `rigid_modes`, for multigrid.
        storage: The most floating-point numbers that a preconditioner may hold.
        time_limit: Seconds after which to give up.
        nullspace: As for `best`. x is then the least-squares solution of least norm.

    The other options are those of `best`.

    Raises:
        InputError: H is not positive definite, or b does not fit it.
        NotConverged: Its `result` is the best solution so far.
        Interrupted: On Ctrl-C; so is its `result`.
    """
    form = {"gram": gram, "shift": shift, "triangle": triangle, "diagonal": diagonal}
    spaces = {"nullspace": nullspace, "near_nullspace": near_nullspace}
    limits: dict[str, Any] = {"storage": storage, "time_limit": time_limit, "progress": progress}
    return _SingleUse(H, rtol=rtol, prove=prove, seed=seed, **limits, **form, **spaces).solve(b, x0)


class _SingleUse(Solver):
    _is_single_use = True
