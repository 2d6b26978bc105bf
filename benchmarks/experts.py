"""What an expert would install, at an expert's settings. Each solves to a residual of 1e-8."""

import os

os.environ.setdefault("OMPI_MCA_btl", "self")  # which keeps MPI inside the process

import approx_chol
import numpy as np
import pyamg
import pypardiso
import scipy.sparse as sp
from petsc4py import PETSc
from scipy.sparse.linalg import cg
from sksparse import cholmod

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
    block = 1 if modes is None else {3: 2, 6: 3}[modes.shape[1]]
    A = PETSc.Mat().createAIJ(H.shape, block, csr=(H.indptr, H.indices, H.data))
    A.setOption(PETSc.Mat.Option.SPD, True)
    if modes is not None:
        vectors = [PETSc.Vec().createWithArray(v.copy()) for v in np.linalg.qr(modes).Q.T]
        A.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    return A


def _krylov(A, settings):
    options, solver = PETSc.Options(), PETSc.KSP().create()
    options.clear()
    for name, value in {"ksp_type": "cg", "ksp_norm_type": "unpreconditioned", **settings}.items():
        options[name] = value
    solver.setOperators(A)
    solver.setTolerances(rtol=RTOL, divtol=1e30, max_it=MOST_STEPS)
    solver.setFromOptions()
    return solver


def petsc(**settings):
    def solve(H, b, modes):
        solver, x = _krylov(_operator(H, modes), settings), np.zeros(len(b))
        solver.solve(PETSc.Vec().createWithArray(b), PETSc.Vec().createWithArray(x))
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
            solver.solve(PETSc.Vec().createWithArray(b), PETSc.Vec().createWithArray(x))
            yield x.copy()


def cholmod_in_a_loop(steps, modes, **settings):
    """The same, with one analysis."""
    factor = cholmod.analyze(sp.csc_matrix(steps[0][0].T), **settings)
    for H, sides in steps:
        factor.cholesky_inplace(sp.csc_matrix(H.T))
        yield from map(factor, sides)


def by_cholmod(H, b, modes):
    if hasattr(cholmod, "cho_factor"):
        return cholmod.cho_factor(H.T).solve(b)
    return cholmod.cholesky(sp.csc_matrix(H.T))(b)


def by_pardiso(H, b, modes):
    return pypardiso.PyPardisoSolver(mtype=2).solve(sp.csr_matrix(sp.triu(H, format="csr")), b)


def by_approx_chol(H, b, modes):
    return cg(H, b, M=approx_chol.factorize(sp.csr_matrix(H)), rtol=RTOL, maxiter=MOST_STEPS)[0]


def by_pyamg(H, b, modes):
    down, up = (("gauss_seidel", {"sweep": sweep}) for sweep in ("forward", "backward"))
    A = H if modes is None else H.tobsr((3, 3))
    levels = pyamg.smoothed_aggregation_solver(A, B=modes, presmoother=down, postsmoother=up)
    return cg(A, b, M=levels.aspreconditioner(), rtol=RTOL, maxiter=MOST_STEPS)[0]


EXPERTS = {
    "hypre, aggressive": petsc(**BOOMER, pc_hypre_boomeramg_agg_nl=1),
    "hypre": petsc(**BOOMER),
    "GAMG": petsc(pc_type="gamg"),
    "GAMG, SOR": petsc(pc_type="gamg", **SOR),
    "IC(0)": petsc(pc_type="icc"),
    "Jacobi": petsc(pc_type="jacobi"),
    "CHOLMOD": by_cholmod,
    "PARDISO": by_pardiso,
    "approx-chol": by_approx_chol,
    "PyAMG": by_pyamg,
}
