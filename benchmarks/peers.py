"""The best diagonal metric by general SDP solvers: minimise K subject to H ⪯ D ⪯ K·H.

Each peer is given the Jacobi-scaled matrix, and is judged by the κ that its D really reaches.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from measuring import timed

THREADS = 2
# Multiples of Jacobi's κ. Only the run that succeeds is timed.
SDPA_STARTS = (10, 1e3, 1e5)
# Clarabel holds a dense block for each clique, which can outgrow any machine.
MEMORY_LIMIT = 8 * 2**30


class Answer(NamedTuple):
    seconds: float
    kappa: float


def jacobi_scaled(H):
    scale = scipy.sparse.diags_array(H.diagonal() ** -0.5)
    return scipy.sparse.csr_array(scale @ H @ scale)


def reached(H, diagonal):
    if not np.all(diagonal > 0):
        return np.inf
    values = scipy.linalg.eigvalsh(H.toarray() / np.sqrt(np.outer(diagonal, diagonal)))
    return values[-1] / values[0]


def write_sdpa_problem(H, path):
    """The variables are D's entries and then K. Block 1 is D − H, and block 2 is K·H − D."""
    size, upper = H.shape[0], scipy.sparse.triu(H).tocoo()
    lines = [f"{size + 1}", "2", f"{size} {size}", "0 " * size + "1"]
    for i, j, value in zip(upper.row + 1, upper.col + 1, upper.data.tolist(), strict=True):
        lines += [f"0 1 {i} {j} {value!r}", f"{size + 1} 2 {i} {j} {value!r}"]
    for i in range(1, size + 1):
        lines += [f"{i} 1 {i} {i} 1", f"{i} 2 {i} {i} -1"]
    path.write_text("\n".join(lines) + "\n")


def seconds_of(command, folder, limit):
    options = {"cwd": folder, "capture_output": True, "timeout": limit, "check": False}
    return timed(subprocess.run, command, **options)[1]


def sdpa(H, tol, limit):
    """From the nearest start that works. Too near a one ends in a false report of infeasibility."""
    for multiple in SDPA_STARTS:
        answer = sdpa_from(multiple * reached(H, H.diagonal()), H, tol, limit)
        if answer.kappa < np.inf:
            break
    return answer


def sdpa_from(start, H, tol, limit):
    # Its defaults, but for the accuracy, the start, and full output.
    parameters = [200, tol, start, 2.0, -1e12, 1e12, 0.1, 0.2, 0.9, max(tol, 1e-7)]
    formats = ["%+.16e", "NOPRINT", "NOPRINT", "%+.16e"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sdpa_problem(H, folder / "problem")
        (folder / "parameters").write_text("".join(f"{x}\n" for x in parameters + formats))
        options = ["-ds", "problem", "-o", "answer", "-p", "parameters", "-numThreads"]
        seconds = seconds_of(["sdpa", *options, str(THREADS)], folder, limit)
        listed = re.search(r"xVec = \s*\{(.*?)\}", (folder / "answer").read_text())[1]
    return Answer(seconds, reached(H, np.array(listed.split(","), dtype=float)[:-1]))


def csdp(H, tol, limit):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sdpa_problem(H, folder / "problem")
        (folder / "param.csdp").write_text(f"axtol={tol}\natytol={tol}\nobjtol={tol}\n")
        seconds = seconds_of(["csdp", "problem", "answer"], folder, limit)
        return Answer(seconds, reached(H, np.loadtxt(folder / "answer", max_rows=1)[:-1]))


def through_cvxpy(solver):
    """In a process of its own, which the time limit can stop. Imports are not timed."""

    def solve(H, tol, limit):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            scipy.sparse.save_npz(folder / "H.npz", H)
            seconds_of(
                [sys.executable, str(Path(__file__).resolve()), solver, str(tol)], folder, limit
            )
            if not (folder / "answer.npy").exists():
                return Answer(np.inf, np.inf)
            seconds, *diagonal = np.load(folder / "answer.npy")
        return Answer(seconds, reached(H, np.array(diagonal)))

    return solve


PEERS = {
    "SDPA": sdpa,
    "CSDP": csdp,
    "SCS": through_cvxpy("SCS"),
    "Clarabel": through_cvxpy("CLARABEL"),
}


def solve_with_cvxpy(solver, tol):
    import cvxpy

    inherited = resource.getrlimit(resource.RLIMIT_DATA)
    if inherited[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, inherited[1]))
    H = scipy.sparse.load_npz("H.npz")
    began = time.perf_counter()
    diagonal, K = cvxpy.Variable(H.shape[0]), cvxpy.Variable()
    D = cvxpy.diag(diagonal)
    accuracy = {"eps": tol} if solver == "SCS" else {"tol_gap_rel": tol}
    cvxpy.Problem(cvxpy.Minimize(K), [D >> H, K * H >> D]).solve(solver=solver, **accuracy)
    np.save("answer.npy", np.append(time.perf_counter() - began, diagonal.value))


if __name__ == "__main__":
    solve_with_cvxpy(sys.argv[1], float(sys.argv[2]))
