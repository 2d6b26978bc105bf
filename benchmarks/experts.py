"""What an expert would install, at an expert's settings. Each solves to a residual of 1e-8.

A library is imported when it is first used, so that the demo can run those that are installed.
"""

import os
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

os.environ.setdefault("OMPI_MCA_btl", "self")  # which keeps MPI inside the process

RTOL, MOST_STEPS = 1e-8, 20_000
BOOMER = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
    "pc_hypre_boomeramg_strong_threshold": 0.25,
    "pc_hypre_boomeramg_relax_type_down": "l1-Gauss-Seidel",
    "pc_hypre_boomeramg_relax_type_up": "backward-l1-Gauss-Seidel",
    "pc_hypre_boomeramg_no_CF": True,
}
SOR = {"mg_levels_ksp_type": "richardson", "mg_levels_ksp_max_it": 1, "mg_levels_pc_type": "sor"}


def _operator(H, modes):
    from petsc4py import PETSc

    block = 1 if modes is None else {3: 2, 6: 3}[modes.shape[1]]
    A = PETSc.Mat().createAIJ(H.shape, block, csr=(H.indptr, H.indices, H.data))
    A.setOption(PETSc.Mat.Option.SPD, True)
    if modes is not None:
        vectors = [PETSc.Vec().createWithArray(v.copy()) for v in np.linalg.qr(modes).Q.T]
        A.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    return A


def _krylov(A, settings):
    from petsc4py import PETSc

    options, solver = PETSc.Options(), PETSc.KSP().create()
    # `options.clear()` leaves the global database as it is, with the last rival's settings.
    for name in options.getAll():
        del options[name]
    for name, value in {"ksp_type": "cg", "ksp_norm_type": "unpreconditioned", **settings}.items():
        options[name] = value
    solver.setOperators(A)
    solver.setTolerances(rtol=RTOL, divtol=1e30, max_it=MOST_STEPS)
    solver.setFromOptions()
    return solver


def _solve_into(x, solver, b):
    from petsc4py import PETSc

    solver.solve(PETSc.Vec().createWithArray(b), PETSc.Vec().createWithArray(x))


def petsc(**settings):
    def solve(H, b, modes):
        solver, x = _krylov(_operator(H, modes), settings), np.zeros(len(b))
        _solve_into(x, solver, b)
        solver.destroy()
        return x

    return solve


def petsc_in_a_loop(steps, modes, **settings):
    """It yields each x. `steps` has each matrix with its right-hand sides, all of one pattern."""
    solver, x = None, np.zeros(steps[0][0].shape[0])
    for H, sides in steps:
        if solver is None:
            A = _operator(H, modes)
            solver = _krylov(A, settings)
        else:
            A.setValuesCSR(H.indptr, H.indices, H.data)
            A.assemble()
        for b in sides:
            _solve_into(x, solver, b)
            yield x.copy()


def cholmod_in_a_loop(steps, modes, **settings):
    """The same, with one analysis."""
    from sksparse import cholmod

    factor = cholmod.analyze(sp.csc_matrix(steps[0][0].T), **settings)
    for H, sides in steps:
        factor.cholesky_inplace(sp.csc_matrix(H.T))
        yield from map(factor, sides)


def by_cholmod(H, b, modes):
    from sksparse import cholmod

    if hasattr(cholmod, "cho_factor"):
        return cholmod.cho_factor(H.T).solve(b)
    return cholmod.cholesky(sp.csc_matrix(H.T))(b)


def for_cvxopt(H):
    from cvxopt import spmatrix

    lower = sp.tril(H, format="coo")
    return spmatrix(lower.data, lower.row.astype(np.int64), lower.col.astype(np.int64))


def by_cvxopt(H, b, modes):
    """The build of CHOLMOD that pip can install. It orders by minimum degree alone."""
    from cvxopt import cholmod, matrix

    x = matrix(b)
    cholmod.linsolve(for_cvxopt(H), x)
    return np.ravel(x)


def by_pardiso(H, b, modes):
    import pypardiso

    return pypardiso.PyPardisoSolver(mtype=2).solve(sp.csr_matrix(sp.triu(H, format="csr")), b)


def by_approx_chol(H, b, modes):
    import approx_chol

    return cg(H, b, M=approx_chol.factorize(sp.csr_matrix(H)), rtol=RTOL, maxiter=MOST_STEPS)[0]


def by_pyamg(H, b, modes, classical=False):
    import pyamg

    down, up = (("gauss_seidel", {"sweep": sweep}) for sweep in ("forward", "backward"))
    if classical:
        levels = pyamg.ruge_stuben_solver(H, presmoother=down, postsmoother=up)
    else:
        H = H if modes is None else H.tobsr((3, 3))
        levels = pyamg.smoothed_aggregation_solver(H, B=modes, presmoother=down, postsmoother=up)
    return cg(H, b, M=levels.aspreconditioner(), rtol=RTOL, maxiter=MOST_STEPS)[0]


# By the module that they need.
EXPERTS = {
    "petsc4py": {
        "hypre, aggressive": petsc(**BOOMER, pc_hypre_boomeramg_agg_nl=1),
        "hypre": petsc(**BOOMER),
        "GAMG": petsc(pc_type="gamg"),
        "GAMG, SOR": petsc(pc_type="gamg", **SOR),
        "IC(0)": petsc(pc_type="icc"),
        "Jacobi": petsc(pc_type="jacobi"),
    },
    "sksparse": {"CHOLMOD": by_cholmod},
    "cvxopt": {"CHOLMOD, from CVXOPT": by_cvxopt},
    "pypardiso": {"PARDISO": by_pardiso},
    "approx_chol": {"approx-chol": by_approx_chol},
    "pyamg": {"PyAMG": by_pyamg, "PyAMG, classical": partial(by_pyamg, classical=True)},
}


def experts(modules=EXPERTS):
    """The solvers of these modules, by name. Each takes H, b and any rigid modes, and gives x."""
    return {name: solve for module in modules for name, solve in EXPERTS[module].items()}
