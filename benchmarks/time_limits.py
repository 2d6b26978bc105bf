"""How long each command takes with `--no-proof --time-limit 3`, and how soon it answers Ctrl-C.

Times are those of the whole process. "Reading" is what it takes to start Python and read the file.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp
from measuring import header, row, timed
from problems import covariance, elasticity, grid

LIMIT, PATIENCE = 3, 60
READ = "import sys, kappastar.cli, kappastar.io; kappastar.io.read_matrix(sys.argv[1])"
MATRICES = {
    "poisson.npz": lambda: grid(40, 1, 1, 1),
    "solid.npz": lambda: elasticity(33, 3),
    "dense.npy": lambda: covariance(2500),
}
COMMANDS = [
    "best poisson.npz --family diagonal",
    "best solid.npz --family block:3",
    "best solid.npz --family diagonal+lowrank:10",
    "best dense.npy --family kron:50x50",
    "best dense.npy --family diagonal --tol 1e-6",
    "reach dense.npy --family diagonal --target 1e5",
    "compare poisson.npz",
    "compare solid.npz",
]


def started(command, folder):
    arguments = [sys.executable, "-m", "kappastar", *command.split()]
    return subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def seconds_until_exit(process):
    began = time.perf_counter()
    try:
        process.wait(PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
    return time.perf_counter() - began, process.wait()


def main():
    header("Time limits", "Command", "Reading", "Seconds", "Status", "Ctrl-C answered in", "Status")
    with TemporaryDirectory() as folder:
        for name, build in MATRICES.items():
            (sp.save_npz if name.endswith(".npz") else np.save)(Path(folder, name), build())
        for command in COMMANDS:
            limited = seconds_until_exit(
                started(f"{command} --no-proof --time-limit {LIMIT}", folder)
            )
            process = started(command, folder)
            time.sleep(LIMIT)
            process.send_signal(signal.SIGINT)
            interrupted = seconds_until_exit(process)
            reader = [sys.executable, "-c", READ, command.split()[1]]
            row(command, timed(subprocess.run, reader, cwd=folder)[1], *limited, *interrupted)


if __name__ == "__main__":
    main()
