"""`Solver` on one thread, in total processor time over each of `loops`. It needs `fork`.

Every contestant gets the same recorded systems, in a child that is stopped once it has clearly
lost. The rivals stop at a residual of 1e-8, and we at that error too. The fixed policies are ours,
with one kind of preconditioner that is always built, always refreshed, or kept for ever.
"""

import argparse
import os
import signal
from contextlib import suppress
from functools import partial
from importlib import import_module
from statistics import geometric_mean

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import loops
import numpy as np
from experts import BOOMER, cholmod_in_a_loop, petsc_in_a_loop
from measuring import header, in_child, row, timed

import kappastar as ks
from kappastar.families.kinds import KINDS
from kappastar.solving import solver as solver_module
from kappastar.solving.sequel import Sequel

# A contestant is stopped at this many times our time. The ratio shown is then an upper bound.
PATIENCE = {"rivals": 2.5, "fixed": 1.2, "afresh": 4}
# The best of a group takes another turn with us if it is within this factor.
CLOSE = 1.3
# One whose true residual is above this, in any solve, has failed.
FAILED = 1e-5
POLICIES = {
    "cholesky": ("built", "kept"),
    "multigrid": ("refreshed", "kept", "built"),
    "incomplete": ("built", "kept"),
    "approx-cholesky": ("built", "kept"),
    "diagonal": ("built",),
}


def ours(steps, modes):
    solver = None
    for H, sides in steps:
        if solver is None:
            solver = ks.Solver(H, near_nullspace=modes)
        else:
            solver.update(H)
        yield from (solver.solve(b).x for b in sides)


def afresh(steps, modes):
    return (ks.solve(H, b, near_nullspace=modes).x for H, sides in steps for b in sides)


def fixed(kind, policy, steps, modes):
    """Only for a child, since it takes away the other kinds and policies for good."""

    class Fixed(Sequel):
        def _recall(self, held):
            super()._recall(held)
            made = "kept" if held.used_for is self.request.matrix else policy
            self.contenders = [c for c in self.contenders if self.made(c) == made]
            self.has_surveyed = True

        def _may_try_keeping(self, *_):
            return True

        def _steps_allowed(self, _):
            return np.inf

    for name in KINDS.keys() - {kind}:
        del KINDS[name]
    solver_module.Sequel = Fixed
    return ours(steps, modes)


def rivals(name):
    for module in "petsc4py.PETSc", "sksparse.cholmod":
        import_module(module)  # here, so that no child spends its time on that
    # An interior-point step has nothing to do with the last. Otherwise PETSc projects, as we do.
    start = {} if "Interior" in name else {"ksp_guess_type": "pod"}
    found = {
        "CHOLMOD": cholmod_in_a_loop,
        "CHOLMOD, METIS": partial(cholmod_in_a_loop, ordering_method="metis"),
    }
    for coarsening, levels in {"hypre": 0, "hypre, aggressive": 1}.items():
        for policy in "kept", "rebuilt":
            settings = {"pc_hypre_boomeramg_agg_nl": levels, **BOOMER, **start}
            settings["ksp_reuse_preconditioner"] = policy == "kept"
            found[f"{coarsening}, {policy}"] = partial(petsc_in_a_loop, **settings)
    return found


def processor_time():
    """With that of finished children, since METIS may run in one."""
    return sum(os.times()[:4])


def seconds(contestant, steps, modes, cap=0.0):
    """Infinite if it fails, or takes longer than a cap that is not zero."""

    def run():
        signal.setitimer(signal.ITIMER_PROF, cap)  # which ends the process
        solutions, taken = timed(list, contestant(steps, modes), clock=processor_time)
        signal.setitimer(signal.ITIMER_PROF, 0)
        systems = zip(((H, b) for H, sides in steps for b in sides), solutions, strict=True)
        worst = max(np.linalg.norm(H @ x - b) / np.linalg.norm(b) for (H, b), x in systems)
        return taken if worst <= FAILED else np.inf

    return in_child(run) or np.inf


def quickest(group, steps, modes, cap):
    """The name and seconds of the best of a group; or the cap, if none is within it."""
    best = "none sooner", cap
    for name, contestant in group.items():
        if (taken := seconds(contestant, steps, modes, best[1])) < best[1]:
            best = name, taken
    return best


def warm_up(steps, modes):
    """So that no child has to compile, or to load a kernel."""
    H, (b, *_) = steps[0]
    ks.solve(H, b, near_nullspace=modes)
    for kind in POLICIES.keys() - {"cholesky"}:
        with suppress(ks.InputError):
            ks.fit(H, kind, near_nullspace=modes).solve(b)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the loops' names")
    parser.add_argument("--beside", nargs="+", choices=PATIENCE, default=list(PATIENCE))
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of unknowns")
    options = parser.parse_args()
    ratios = {group: [] for group in options.beside}
    names = (cell for group in options.beside for cell in (f"{group} (s)", "ratio"))
    header("Sequences", "loop", "unknowns", "steps", "ours (s)", *names)
    for name, loop in loops.loops(options.scale).items():
        if not any(part in name for part in options.only):
            continue
        modes, steps = loops.recorded(loop())
        warm_up(steps, modes)
        pairs = ((kind, policy) for kind in POLICIES for policy in POLICIES[kind])
        policies = {", ".join(pair): partial(fixed, *pair) for pair in pairs}
        own, bests, cells = seconds(ours, steps, modes), {}, []
        for group in options.beside:
            entrants = {"fixed": policies, "afresh": {"solve": afresh}}.get(group) or rivals(name)
            best, theirs = quickest(entrants, steps, modes, PATIENCE[group] * own)
            if best in entrants and theirs < CLOSE * own:
                own = min(own, seconds(ours, steps, modes))
                theirs = min(theirs, seconds(entrants[best], steps, modes, theirs))
            bests[group] = best, theirs
        for group, (best, theirs) in bests.items():
            ratios[group].append(own / theirs)
            cells += [f"{theirs:.3g}, {best}", own / theirs]
        row(name, f"{steps[0][0].shape[0]:,}", len(steps), own, *cells)
    for group, found in ratios.items():
        print(f"\n{group}: geometric mean {geometric_mean(found):.2f}; worst {max(found):.2f}.")


if __name__ == "__main__":
    main()
