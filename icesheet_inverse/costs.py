"""How large an ice case is, and how much memory it needs."""

from collections.abc import Mapping, Sequence

import numpy as np

from geobayes.case.priors import PriorPlan
from geobayes.case.schema import Inference
from geobayes.cli import memory
from geobayes.model_error.linearised import MAX_COMBINATIONS
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.depth_integrated import DepthIntegrated
from icesheet_inverse.model.footprint import Grid

# By dimension. A mesh up to this size is measured against a finer one, and any other against a
# coarser one.
MAX_UNKNOWNS_FOR_FINER = {2: 30_000, 3: 6000}


def flow_sizes(ice: IceBody, *, is_stokes: bool) -> dict[str, int]:
    cells = ice.body.cells if is_stokes else ice.covered_cells
    shape = {2: "intervals", 3: "triangles", 4: "tetrahedra"}[cells.shape[1]]
    unknowns = ice.unknowns if is_stokes else DepthIntegrated.unknowns(ice)
    return {shape: len(cells), "flow_unknowns": unknowns}


def is_small(ice: IceBody, *, is_stokes: bool) -> bool:
    """Whether a solve on a finer mesh costs little."""
    unknowns = flow_sizes(ice, is_stokes=is_stokes)["flow_unknowns"]
    return unknowns <= MAX_UNKNOWNS_FOR_FINER[ice.body.dimension]


def solver_memory(ice: IceBody, count: int, *, is_stokes: bool, many: bool) -> float:
    """Of `count` solvers of the flow, in bytes. `many` if each serves many right-hand sides."""
    footprint, dimension = ice.footprint, ice.body.dimension
    if not is_stokes:
        unknowns = DepthIntegrated.unknowns(ice)
        # Measured: the forms and their matrices, and a factor that fills in as a plane mesh's does.
        return unknowns * (4000 + count * 150 * np.log2(unknowns))
    is_box = dimension == 3 and isinstance(footprint, Grid)
    across = [len(footprint.side(name)) for name in footprint.edges if is_box]
    width = min(ice.layers, len(footprint.points), *across)
    return memory.of_stokes(ice.unknowns, dimension, width, count, many=many)


def inversion_memory(
    ice: IceBody,
    inference: Inference,
    sizes: Mapping[str, int],
    errors: Sequence[PriorPlan],
    *,
    is_stokes: bool,
) -> float:
    """In bytes. `errors` are the priors of what is left to model error."""
    # The MAP search holds three matrices, and the accurate model has its own.
    solvers = sum(
        solver_memory(ice, count, is_stokes=is_stokes, many=True)
        for count in ([3, 1] if errors else [3])
    )
    # The errors' linearisation holds a few rows for each reading.
    rows = 32 * min(sizes["readings"], MAX_COMBINATIONS) * sum(plan.size for plan in errors)
    return solvers + rows + memory.of_method(inference, sizes, 0)
