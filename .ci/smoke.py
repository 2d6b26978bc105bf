"""Use each command and each dependency once. One process, so that no kernel is compiled twice."""

from pathlib import Path

import numpy as np
import scipy.io

import kappastar as ks
from kappastar.cholesky.ordering import metis
from kappastar.cli import main
from kappastar.linalg.factor import analysed, factorise

H = ks.io.gallery.example()
scipy.io.mmwrite("H.mtx", H)
scipy.io.savemat("H.mat", {"H": H})
np.savetxt("b.txt", np.ones(H.shape[0]))
np.save("stream.npy", [np.diag([1.0, step]) for step in range(1, 6)])
np.savetxt("draws.csv", np.random.default_rng(0).standard_normal((200, 3)), delimiter=",")
# With no spaces between its numbers, only a reader of Fortran's formats can part them.
Path("H.rsa").write_text("H\n3 1 1 1\nRSA 2 2 3 0\n(3I1) (3I1) (3F3.1)\n134\n122\n4.01.03.0\n")

for line in (
    "compare --report report.html",
    "best H.mtx --family block:2 --out proof.npz --metric G.npz",
    "solve H.mtx --rhs b.txt --out x.npy",
    "verify H.mat proof.npz",
    "reach H.rsa --family diagonal --target 2",
    "track stream.npy",
    "compare draws.csv --draws --family diagonal --no-header",
):
    assert main(line.split()) == 0, line

# Small matrices do without the compiled factorisation and METIS, so these are asked for by name.
H = ks.io.gallery.diffusion(30)
analysis = analysed(H, compiled=True)
assert analysis.method == "multifrontal"
solve = factorise(H, analysis=analysis)
assert np.allclose(solve(H @ np.ones(H.shape[0])), 1)
if metis.AVAILABLE:
    order = metis.dissect(np.array([0, 1, 3, 4]), np.array([1, 0, 2, 1]), np.ones(3))
    assert sorted(order) == [0, 1, 2]
