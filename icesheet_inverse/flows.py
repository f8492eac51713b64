"""The equations that `ice.flow` asks for, and what they cost."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from geobayes.case.priors import PriorPlan
from geobayes.case.schema import Inference
from geobayes.cli import memory
from geobayes.errors import InputError
from geobayes.io import intake
from geobayes.model_error.correction import Reference
from geobayes.model_error.linearised import MAX_COMBINATIONS
from icesheet_inverse.case.schema import Flow
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.corrected import Corrected
from icesheet_inverse.model.depth_integrated import DepthIntegrated
from icesheet_inverse.model.flow import IceFlow
from icesheet_inverse.model.footprint import Grid
from icesheet_inverse.model.glacier import Glacier
from icesheet_inverse.model.sensors import Sensors

# Of Stokes flow in 3-D: the most unknowns that correct on the ice's own mesh; and the least and
# the most of a coarser mesh, which otherwise has a quarter of the ice's own.
MAX_OWN_UNKNOWNS, COARSE_UNKNOWNS = 40_000, (25_000, 60_000)
MAX_REFINED_UNKNOWNS = 5000  # of depth-integrated flow, beside such a mesh
COARSE_DOUBT = 0.5  # the sd of the error of a correction from that mesh, as a share of it
# Up to so many unknowns, a mesh is measured against a finer one, and not a coarser one: for Stokes
# flow by its dimension, and for depth-integrated flow.
MAX_STOKES_FOR_FINER, MAX_SHALLOW_FOR_FINER = {2: 30_000, 3: 6000}, 60_000


def coarse_ice(ice: IceBody, build: Callable[[float], IceBody]) -> IceBody | None:
    """Where Stokes corrects, unless on `ice`. `build` takes a ratio of cells along each axis."""
    if ice.footprint.dimension == 1 or ice.unknowns <= MAX_OWN_UNKNOWNS:
        return None
    wanted, ratio, coarse = np.clip(ice.unknowns / 4, *COARSE_UNKNOWNS), 1.0, ice
    # An outline's corners and the cells that shrink keep the count from following the ratio.
    with intake.recording(), contextlib.suppress(InputError):
        for _ in range(4):
            ratio *= float(np.sqrt(wanted / coarse.unknowns))
            coarse = dataclasses.replace(build(ratio), layers=ice.layers)
            if coarse.unknowns < 1.2 * wanted:
                break
    return None if coarse is ice else coarse


@dataclass(frozen=True)
class Flows:
    """Attributes:
    kind: The value of `ice.flow`.
    coarse: For "corrected": the ice on which Stokes's difference is found. With none, Stokes's
        equations are solved on `ice`, and nothing more is needed.
    keywords: Those of a `Glacier`.
    """

    kind: Flow
    ice: IceBody
    coarse: IceBody | None
    keywords: Mapping[str, Any]

    def searched(self, comm: MPI.Intracomm) -> IceFlow:
        """The flow that an inversion solves many times."""
        if self.kind != "corrected":
            return self.accurate(comm)
        return DepthIntegrated(self.ice, **self.keywords, comm=comm)

    def accurate(self, comm: MPI.Intracomm) -> IceFlow:
        """The flow whose results are reported."""
        if self.coarse is None:
            is_shallow = self.kind == "depth-integrated"
            return (DepthIntegrated if is_shallow else Glacier)(
                self.ice, **self.keywords, comm=comm
            )
        return Corrected(self.ice, self.coarse, **self.keywords, comm=comm)

    def reference(self, accurate: IceFlow, sensors: Sensors) -> Reference:
        """What corrects the `searched` flow."""
        model = functools.lru_cache(1)(functools.partial(accurate.plain_model, sensors))
        if not isinstance(accurate, Corrected):
            return Reference("Stokes flow", model)
        finer = functools.partial(accurate.first_term().plain_model, sensors)
        return Reference("Stokes flow", model, COARSE_DOUBT, finer)

    @property
    def may_refine(self) -> bool:
        """On two meshes, the coarse one's error soon outweighs what a finer one would gain."""
        return self.coarse is None or DepthIntegrated.unknowns(self.ice) < MAX_REFINED_UNKNOWNS

    @property
    def is_small(self) -> bool:
        """Whether a solve on a finer mesh costs little."""
        if self.kind == "depth-integrated" or self.coarse:
            return DepthIntegrated.unknowns(self.ice) <= MAX_SHALLOW_FOR_FINER
        return self.ice.unknowns <= MAX_STOKES_FOR_FINER[self.ice.body.dimension]

    def sizes(self) -> dict[str, int]:
        ice, is_stokes = self.ice, self.kind == "stokes"
        cells = ice.body.cells if is_stokes else ice.covered_cells
        shape = {2: "intervals", 3: "triangles", 4: "tetrahedra"}[cells.shape[1]]
        unknowns = ice.unknowns if is_stokes else DepthIntegrated.unknowns(ice)
        sizes = {shape: len(cells), "flow_unknowns": unknowns}
        if self.kind == "corrected":
            sizes["stokes_unknowns"] = (self.coarse or ice).unknowns
        return sizes

    def forward_memory(self) -> float:
        """In bytes."""
        if self.kind == "depth-integrated":
            return _of_shallow(self.ice, 1)
        of_stokes = _of_stokes(self.coarse or self.ice, 1, many=False)
        return of_stokes + (_of_shallow(self.ice, 1, degree=2) if self.coarse else 0)

    def inversion_memory(
        self, inference: Inference, sizes: Mapping[str, int], errors: Sequence[PriorPlan]
    ) -> float:
        """In bytes. `errors` are the priors of what is left to model error."""
        ice, is_stokes = self.ice, self.kind == "stokes"
        # The MAP search holds three matrices, and the accurate model has its own.
        counts = [3, 1] if errors else [3]
        solvers = sum(
            _of_stokes(ice, n, many=True) if is_stokes else _of_shallow(ice, n) for n in counts
        )
        if self.kind == "corrected":  # the last correction is kept until the next is made
            solvers += _of_stokes(self.coarse or ice, 2, many=True)
            solvers += _of_shallow(ice, 2, degree=2) if self.coarse else 0
        of_errors = sum(plan.size for plan in errors)
        if not is_stokes and memory.is_sparse(inference, sizes):
            # Each node has the flow's unknowns, the parameters, and a discrepancy along each axis.
            fields = sizes["parameters"] + of_errors + ice.footprint.dimension * ice.bed.size
            return solvers + memory.of_optimality(sizes["flow_unknowns"] + fields, ice.bed, sizes)
        # The errors' linearisation holds a few rows for each reading.
        rows = 32 * min(sizes["readings"], MAX_COMBINATIONS) * of_errors
        return solvers + rows + memory.of_method(inference, sizes, 0)


def _of_shallow(ice: IceBody, count: int, degree: int = 1) -> float:
    """Measured: the forms and their matrices, and `count` factors of a plane mesh."""
    unknowns = DepthIntegrated.unknowns(ice) * degree**ice.footprint.dimension
    return float(unknowns * (4000 + count * 150 * np.log2(unknowns)))


def _of_stokes(ice: IceBody, count: int, *, many: bool) -> float:
    """Of `count` solvers. `many` if each serves many right-hand sides."""
    footprint, dimension = ice.footprint, ice.body.dimension
    is_box = dimension == 3 and isinstance(footprint, Grid)
    across = [len(footprint.side(name)) for name in footprint.edges if is_box]
    width = min(ice.layers, len(footprint.points), *across)
    return memory.of_stokes(ice.unknowns, dimension, width, count, many=many)
