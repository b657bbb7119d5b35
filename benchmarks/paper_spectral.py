"""The spectral filter's run time beside explicit power iteration and Lanczos, on the same graph."""

import time
from functools import reduce

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh

from graph_ops import spectral_filter

P, ALPHA, KERNEL, ITERATIONS = 0.2, 0.5, (3, 5, 5), 5


def matrix(s):
    def gaussian(length, size):
        steps = np.arange(size) - size // 2
        return sparse.diags_array(np.exp(-0.5 * (4 * steps / (size - 1)) ** 2), offsets=steps, shape=(length, length))

    near, s = reduce(lambda a, b: sparse.kron(a, b, "coo"), map(gaussian, s.shape, KERNEL)), s.ravel()
    weights = (s**P)[near.row] * (s**P)[near.col] * (1 - ALPHA * (s[near.row] - s[near.col]) ** 2) * near.data
    return sparse.csr_array((weights.astype(np.float32), near.coords))


def power(m, x):
    for _ in range(ITERATIONS):
        x = m @ x
        x /= np.linalg.norm(x)
    return x


def timed(call, *arguments, **options):
    start, result = time.perf_counter(), call(*arguments, **options)
    return result, 1000 * (time.perf_counter() - start)


def spectral_table():
    print(
        "\n| Clip | Filter, ms | Building the matrix | Power iteration | Lanczos | Cosine to each |\n"
        + "|---" * 6
        + "|"
    )
    for side in (32, 64, 128, 192):
        t, y, x = np.ogrid[:6, :side, :side]
        blob = np.hypot(y - side / 2, x - side / 3 - t * side / 32) < side / 5
        s = (0.2 + 0.6 * blob + np.random.default_rng(0).normal(0, 0.2, blob.shape)).clip(0.01, 1).astype(np.float32)
        for _ in range(2):
            ours, own = timed(
                spectral_filter, torch.from_numpy(s), p=P, alpha=ALPHA, kernel=KERNEL, iterations=ITERATIONS
            )
        m, building = timed(matrix, s)
        explicit, iterating = timed(power, m, s.ravel())
        (_, vectors), lanczos = timed(eigsh, m, 1, which="LA", v0=s.ravel(), tol=1e-4)
        cosines = ", ".join(f"{abs(ours.numpy().ravel() @ other):.3f}" for other in (explicit, vectors[:, 0]))
        print(f"| 6x{side}x{side} | {own:.0f} | {building:.0f} | {iterating:.0f} | {lanczos:.0f} | {cosines} |")
