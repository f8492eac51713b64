"""Choosing the smallest group of ranks that holds a problem."""

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from mpi4py import MPI

from geobayes.case.schema import Inference
from geobayes.errors import InputError
from geobayes.fem.solver import FEW_LAYERS, is_direct
from geobayes.inference.laplace import choose_solver
from geobayes.inference.mcmc import kept_draws
from geobayes.mesh.nodes import NodeMesh
from geobayes.parallel.groups import divisors

# Python and the libraries, in each rank.
BASELINE = 230e6
# The ranks that share a search which has no other parallel work. More gain little on a plane mesh.
SERIAL_SEARCH_RANKS = 4


def per_rank(problem_bytes: float, ranks_per_solve: int) -> float:
    return BASELINE + problem_bytes / ranks_per_solve


def of_stokes(unknowns: int, dimension: int, width: int, solvers: int, *, many: bool) -> float:
    """Fitted to measurements. Factors fill in with the `width` of the mesh, in cells."""
    if dimension == 2:
        return solvers * unknowns * (2200 + 450 * np.log2(width + 1))
    each = 4000.0
    if is_direct(unknowns, dimension, many=many or width <= FEW_LAYERS):
        each = 1500 + 230 * width * np.log2(unknowns / width**3 + 2)
    return unknowns * (4000 + solvers * each)


def is_sparse(keys: Inference, sizes: Mapping[str, int]) -> bool:
    """Whether the solver is "sparse", for a model that allows it."""
    chosen = choose_solver(sizes["readings"], sizes["parameters"], is_sparse=True)
    return keys.method == "laplace" and (keys.solver or chosen) == "sparse"


def of_optimality(unknowns: int, mesh: NodeMesh, sizes: Mapping[str, int]) -> float:
    """Of the sparse solver, with so many `unknowns` of the state and the fields. Measured."""
    width = 2 * unknowns / mesh.size  # the rows at one node
    entries = mesh.size * width**2 * (3 if mesh.dimension == 1 else 1.4 * np.log2(mesh.size))
    # Learning holds three factors at a time, and a hundred rows of data.
    return float(3 * 16 * entries + 8000 * sizes["readings"])


def of_method(keys: Inference, sizes: Mapping[str, int], state_size: int) -> float:
    """The bytes of a method's own arrays. An ensemble is counted as if one group held it."""
    data, parameters = sizes["readings"], sizes["parameters"]
    if keys.method == "mcmc":
        numbers = (
            3
            * keys.chains
            * kept_draws(keys.chains, keys.chain_length, parameters)
            * (parameters + data)
        )
    elif keys.method != "laplace":
        numbers = keys.members * (5 * (parameters + state_size) + 6 * data)
    elif (keys.solver or choose_solver(data, parameters)) == "data-space":
        numbers = 8 * data * (data + parameters)
    else:
        numbers = 6 * parameters * min(data, parameters, 500)
    return 8 * (numbers + data * (400 + 6 * sizes.get("error_samples", 0)))


def available_per_rank(world: MPI.Intracomm) -> float:
    """The least share that a rank has of its node's, container's or Slurm job's memory."""
    total = float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError, ValueError):
        total = min(total, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    with contextlib.suppress(KeyError, ValueError):  # Slurm counts in MiB, and 0 is all
        cpus = os.environ.get("SLURM_MEM_PER_CPU") and float(os.environ["SLURM_CPUS_ON_NODE"])
        each = float(os.environ["SLURM_MEM_PER_CPU" if cpus else "SLURM_MEM_PER_NODE"])
        total = min(total, 2**20 * each * (cpus or 1) or total)
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    share = total / node.size
    node.Free()
    return world.allreduce(share, op=MPI.MIN)


def ranks_needed(problem_bytes: float, available: float) -> int:
    """The least power of two whose ranks hold a problem."""
    if not available > BASELINE:
        raise InputError(f"a rank needs over {BASELINE / 1e9:g} GB. Give each more memory.")
    return 2 ** max(math.ceil(math.log2(problem_bytes / (available - BASELINE))), 0)


def smallest_group(problem_bytes: float, world: MPI.Intracomm, least: int = 1) -> int:
    available = available_per_rank(world)
    for size in (size for size in divisors(world.size) if size >= min(least, world.size)):
        if per_rank(problem_bytes, size) <= available:
            return size
    raise InputError(
        f"needs about {per_rank(problem_bytes, world.size) / 1e9:.1f} GB a rank, and there are "
        f"{available / 1e9:.1f}. Use fewer cells, or more nodes: "
        f"{ranks_needed(problem_bytes, available)} such ranks would hold it. "
        "With --ranks-per-solve, the run is tried anyway."
    )
