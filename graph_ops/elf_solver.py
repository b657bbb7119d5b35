"""Calling elf's solvers, here or in a process of their own. They cannot be interrupted, but a process can be killed.

Run as a script it reads a problem from its input, and loads no torch.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import bioimage_cpp as bic
import numpy as np

# Fewer edges are solved in about the time that a process takes to start.
_MANY_EDGES = 1 << 20
_POLL_SECONDS = 0.1


def solve(name: str, count: int, *edges: np.ndarray, tick: Callable[[], None] | None = None) -> np.ndarray:
    """Return each node's segment. ``edges`` are the sorted pairs and their costs, then any lifted pairs and theirs."""
    if tick is not None and sum(map(len, edges[1::2])) > _MANY_EDGES:
        return _elsewhere((name, count, *edges), tick)
    from elf.segmentation.lifted_multicut import get_lifted_multicut_solver
    from elf.segmentation.multicut import get_multicut_solver

    pairs, *rest = edges
    graph = bic.graph.UndirectedGraph.from_unique_edges(count, pairs)
    labels = (get_multicut_solver if len(rest) == 1 else get_lifted_multicut_solver)(name)(graph, *rest)
    # Kernighan-Lin can leave one label on pieces that do not touch.
    return bic.graph.connected_components(graph, labels[pairs[:, 0]] == labels[pairs[:, 1]]).astype(np.int64)


def _elsewhere(problem: tuple[Any, ...], tick: Callable[[], None]) -> np.ndarray:
    """Solve the problem in a process of its own, which is killed if ``tick`` raises."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-P", __file__], **pipes) as process, ThreadPoolExecutor(1) as pool:
        try:
            answer = pool.submit(process.communicate, pickle.dumps(problem))
            while wait([answer], _POLL_SECONDS).not_done:
                tick()
        finally:
            process.kill()
    found, errors = answer.result()
    if process.returncode:
        raise RuntimeError(
            f"elf's solver ended with code {process.returncode}. {errors.decode(errors='replace')[-300:]}"
        )
    return np.frombuffer(found, np.int64).copy()


if __name__ == "__main__":
    sys.stdout.buffer.write(solve(*pickle.load(sys.stdin.buffer)).tobytes())
