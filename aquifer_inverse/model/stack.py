"""Layers, sub-layers and wells as one mesh, so that every term is a form of one scalar head.

The mesh is a stack of copies of the site's. A `sheet` is a copy that holds the head of a layer, or
of a sub-layer. Between two sheets lies one more copy, whose values are tied to the difference of
their heads: the flow from one to the other is a term on that copy.

A well that has a level of its own adds lone cells, each with a single value: its `casing`, which
holds that level; and a `screen` for each sheet that it is open to, which is tied to the difference
between that level and the head at the wall.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from mpi4py import MPI
from scipy import sparse

from aquifer_inverse.model.discs import disc_means
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.spaces import Spaces
from aquifer_inverse.model.stresses import places_of
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.mesh.nodes import NodeMesh
from geobayes.parallel.prolongation import selection

type PieceKind = Literal["sheet", "gap", "aquitard", "casing", "screen", "shortcut"]

MAX_REACH = 5.0  # of a shortcut, and so of a negative skin: see `physics.past_the_wall`
_SAMPLES = 64  # of the depths along a sensor's screen, in each layer
# Of a vertex's basis function over a cell, by the cell's dimension and the degree.
_MEAN_SQUARES = {(1, 2): 2 / 15, (2, 1): 1 / 6, (2, 2): 1 / 30}


@dataclass(frozen=True)
class Piece:
    """A copy of the site's mesh, or a lone cell."""

    kind: PieceKind
    layer: int  # whose properties it has
    share: float  # of that layer's thickness
    above: float = 0.0  # for a sheet, the share that lies above it
    well: int = -1  # for a lone cell
    sheet: int = -1  # for a screen or a shortcut, the piece that it leads to
    reach: float = 0.0  # of a shortcut


class Stack:
    """Dofs and cells are numbered piece by piece.

    `uncertain` names the quantities that have parameters, since some give wells their own level.
    """

    def __init__(self, site: Site, uncertain: Collection[str]) -> None:
        self.site, self.grid = site, site.radial or site.elements
        self.pieces: list[Piece] = []
        self._cuts = site.sublayers or [np.array([0.0, 1.0])] * len(site.layer_names)
        for layer, cuts in enumerate(self._cuts):
            gaps = np.diff(_nodes(cuts), prepend=0.0)
            for number, (above, below) in enumerate(itertools.pairwise(cuts)):
                if number:
                    self.pieces.append(Piece("gap", layer, gaps[number]))
                elif layer:
                    self.pieces.append(Piece("aquitard", layer, 1.0))
                self.pieces.append(Piece("sheet", layer, below - above, above))
        self._copies = len(self.pieces)
        self.sheets = np.arange(0, self._copies, 2)
        self.casings: dict[int, int] = {}  # each well's piece, if it has a level of its own
        for number in range(len(site.wells)):
            self._add_well(number, uncertain)

        mesh, lone = self.grid.mesh, len(self.pieces) - self._copies
        dofs_of_cell = (
            (mesh.dimension + 1) * (mesh.dimension + 2 if self.grid.degree == 2 else 2) // 2
        )
        self.starts = np.cumsum([0] + [self.grid.size] * self._copies + [dofs_of_cell] * lone)
        self.size = int(self.starts[-1])

    def spaces(self, comm: MPI.Intracomm) -> Spaces:
        if len(self.pieces) == 1 and not self.site.radial:
            return self.site.elements.spaces(comm)
        return Spaces(self.mesh, self.grid.degree, comm)

    @cached_property
    def mesh(self) -> NodeMesh:
        plan = self.grid.mesh
        lone = plan.points[plan.cells[self._lone_cells]].reshape(-1, plan.points.shape[1])
        corners = np.arange(len(lone)).reshape(-1, plan.dimension + 1)
        cells = [plan.cells + copy * plan.size for copy in range(self._copies)]
        points = np.vstack([*[plan.points] * self._copies, lone])
        return NodeMesh.plain(points, np.vstack([*cells, corners + self._copies * plan.size]))

    def origins(self, cells: Indices) -> tuple[Indices, Indices]:
        """For each of these cells: its piece, and the site's cell whose properties it has."""
        count = len(self.grid.mesh.cells)
        pieces, own = np.divmod(cells, count)
        is_lone = pieces >= self._copies
        pieces[is_lone] = cells[is_lone] - self._copies * (count - 1)
        own[is_lone] = self._lone_cells[pieces[is_lone] - self._copies]
        return pieces, own * (not self.site.radial)

    @property
    def points(self) -> Array:
        """Of each dof, on the map."""
        wells = [self.site.wells[piece.well] for piece in self.pieces[self._copies :]]
        lone = places_of(wells).repeat(np.diff(self.starts[self._copies :]), axis=0)
        return np.vstack([*[self.grid.points] * self._copies, lone])

    @cached_property
    def level_dofs(self) -> dict[int, int]:
        """For each well that has a level of its own."""
        return {well: int(self.starts[piece]) for well, piece in self.casings.items()}

    def weight(self, piece: Piece) -> float:
        """On a term, so that on a lone cell its integral is its integrand at the first dof."""
        if piece.well < 0:
            return 1.0
        mesh, cell = self.grid.mesh, self.site.well_cells[piece.well] * (not self.site.radial)
        measure = mesh.measures(mesh.cells[[cell]])[0]
        return 1 / (measure * _MEAN_SQUARES[mesh.dimension, self.grid.degree])

    @cached_property
    def is_head(self) -> Mask:
        """By dof: whether it holds a head. The others are tied to those, or to zero."""
        is_head = np.zeros(self.size, bool)
        is_head[self.dofs_in(self.sheets, np.arange(self.grid.size))] = True
        is_head[list(self.level_dofs.values())] = True
        return is_head

    @cached_property
    def ties(self) -> sparse.csr_array:
        """From heads, whatever the other dofs hold, to all dofs."""
        own, blocks = np.arange(self.grid.size), []

        def pick(dofs: Indices) -> sparse.csr_array:
            return selection(np.asarray(dofs), self.size)

        for number, piece in enumerate(self.pieces):
            if piece.kind == "sheet":
                blocks.append(pick(self.starts[number] + own))
            elif piece.well < 0:
                blocks.append(
                    pick(self.starts[number - 1] + own) - pick(self.starts[number + 1] + own)
                )
            else:
                row = pick(self.starts[[self.casings[piece.well]]])
                if piece.kind != "casing":
                    wall = self._around(piece.well, np.exp(piece.reach))
                    row = row - self._spread(wall, np.eye(self._copies)[None, piece.sheet])
                row.resize(self.starts[number + 1] - self.starts[number], self.size)
                blocks.append(row)
        return sparse.vstack(blocks, format="csr")

    def from_layer(self, layer: int) -> sparse.csr_array:
        """From a layer's head at the site's dofs, to its sheets and its share of wells' levels."""
        columns = np.full(self.size, -1)
        own = np.arange(self.grid.size)
        sheets = self.sheets_of([layer])
        columns[self.dofs_in(sheets, own)] = np.tile(own * (not self.site.radial), len(sheets))
        to_sheets = selection(columns, self.site.elements.size)
        for well, piece in self.casings.items():
            wall = self._spread(self._around(well), self._shares(well)[None])
            to_sheets += selection(self.starts[[piece]], self.size).T @ (wall @ to_sheets)
        return sparse.csr_array(to_sheets)

    def sheets_of(self, layers: Collection[int]) -> Indices:
        return self.sheets[[self.pieces[sheet].layer in layers for sheet in self.sheets]]

    def dofs_in(self, sheets: Indices, dofs: Indices) -> Indices:
        """From those of one copy."""
        return (self.starts[sheets, None] + dofs).ravel()

    def reading(
        self, rows: sparse.csr_array, openings: Array, cells: Indices | None = None
    ) -> sparse.csr_array:
        """From rows of weights on one copy's dofs, to the mean heads over these openings.

        Layers count by their transmissivities in each row's cell, if those are given.
        """
        if self._copies == 1:
            return self._spread(rows, np.ones((rows.shape[0], 1)))
        distinct, which = np.unique(openings, axis=0, return_inverse=True)
        weights = np.zeros((len(distinct), self._copies))
        for row, (first, last) in enumerate(distinct):
            for layer in range(int(first), max(int(np.ceil(last)), int(first) + 1)):
                ends = np.clip([first - layer, last - layer], 0, 1)
                depths = ends[0] + np.ptp(ends) * (np.arange(_SAMPLES) + 0.5) / _SAMPLES
                nodes = _nodes(self._cuts[layer])
                hats = [np.interp(depths, nodes, hat).mean() for hat in np.eye(len(nodes))]
                weights[row, self.sheets_of([layer])] = (np.ptp(ends) or 1.0) * np.array(hats)
        weights = weights[which]
        for layer in range(len(self._cuts)) if cells is not None else ():
            weights[:, self.sheets_of([layer])] *= self._transmissivities(layer)[cells, None]
        return self._spread(rows, weights / weights.sum(axis=1, keepdims=True))

    def on_map(self, opening: tuple[float, float]) -> sparse.csr_array:
        """The mean head over this opening, at each of the site's vertices."""
        site = self.site
        rows = selection(site.elements.vertex_dofs, site.elements.size)
        if site.radial:
            rows = site.radial.at_points(site.elements.mesh.points)[0]
        return self.reading(rows, np.broadcast_to(opening, (rows.shape[0], 2)))

    @cached_property
    def at_wells(self) -> sparse.csr_array:
        """A row for each well: where it takes its water from."""
        site, count = self.site, len(self.site.wells)
        if site.radial:
            rows = selection(site.radial.starts[:count], self.grid.size)
        else:
            # A point would draw the water table down without limit, so there it is a small ring.
            radii = site.has_water_table * self.nominal_radii
            rows = disc_means(self.grid, places_of(site.wells), radii, np.ones(count, bool))
        shares = [self._shares(well) * (well not in self.casings) for well in range(count)]
        levels = [self.level_dofs.get(well, -1) for well in range(count)]
        in_casings = selection(np.array(levels, int), self.size)
        return self._spread(rows, np.reshape(shares, (count, self._copies))) + in_casings

    @cached_property
    def nominal_radii(self) -> Array:
        """For each well, the least radius that the mesh resolves, in m."""
        site = self.site
        if site.radial:
            return np.array([line[0] for line in site.radial.radii[: len(site.wells)]])
        return site.elements.cell_sizes(site.well_cells) / 2

    def transmissivity(self, layer: int) -> float:
        """A typical one at rest, in m^2/d."""
        return float(np.median(self._transmissivities(layer)))

    def _transmissivities(self, layer: int) -> Array:
        """In each of the site's cells. What only a parameter gives counts as 10."""
        conductivity = np.ravel(self.site.values_of(layer).get("conductivity", 10.0))
        return conductivity * self.site.strata.rough_thickness(layer)

    def _add_well(self, number: int, uncertain: Collection[str]) -> None:
        well, lengths = self.site.wells[number], self._overlaps(number)
        (sheets,) = np.nonzero(lengths)
        is_uncertain = not {"skin", "casing_radius"}.isdisjoint(uncertain)
        has_losses = well.radius and (well.casing or well.skin or is_uncertain)
        # Sheets share a well's rate by their thickness, unless its level can decide, or must.
        is_shared = len(sheets) > 1 and (well.radius or self.site.has_water_table)
        if not (has_losses or is_shared):
            return
        if self.site.radial and len(self.site.wells) > 1:
            raise InputError(
                f"well {well.name}: has a level of its own, so radial lines need it alone."
            )
        self.casings[number] = len(self.pieces)
        self.pieces.append(Piece("casing", 0, 1.0, well=number))
        links: list[tuple[PieceKind, float]] = [("screen", 0.0)]
        if well.radius and (well.skin < 0 or "skin" in uncertain):
            links.append(("shortcut", self.site.skin_reaches.get(number, MAX_REACH)))
        for sheet, (kind, reach) in itertools.product(sheets.tolist(), links):
            layer = self.pieces[sheet].layer
            self.pieces.append(Piece(kind, layer, lengths[sheet], 0.0, number, sheet, reach))

    def _overlaps(self, well: int) -> Array:
        """By copy: the share of its layer's thickness over which the well is open to it."""
        first, last = self.site.well_openings[well]
        overlaps = np.zeros(self._copies)
        for sheet in self.sheets:
            piece = self.pieces[sheet]
            upper = piece.layer + piece.above
            overlaps[sheet] = min(last, upper + piece.share) - max(first, upper)
        return overlaps * (overlaps > 1e-9)

    def _shares(self, well: int) -> Array:
        return self._overlaps(well) / self._overlaps(well).sum()

    def _around(self, well: int, factor: float = 1.0) -> sparse.csr_array:
        """One row on a copy's dofs: the mean at this multiple of the well's radius."""
        radius = factor * (self.site.wells[well].radius or self.nominal_radii[well])
        return disc_means(
            self.grid, places_of([self.site.wells[well]]), np.array([radius]), np.ones(1, bool)
        )

    def _spread(self, rows: sparse.csr_array, weights: Array) -> sparse.csr_array:
        """Each row on every copy, times its weight there."""
        row, copy = np.nonzero(weights)
        picked = rows[row].tocoo()
        values = picked.data * weights[row, copy][picked.row]
        places = row[picked.row], picked.col + self.starts[copy][picked.row]
        return sparse.csr_array((values, places), (rows.shape[0], self.size))

    @cached_property
    def _lone_cells(self) -> Indices:
        """The cell of one copy whose shape each has."""
        wells = [piece.well for piece in self.pieces[self._copies :]]
        return self.site.well_cells[wells] * (not self.site.radial)


def _nodes(cuts: Array) -> Array:
    """The depth of each sub-layer's head. The first is at the top, where the water table is."""
    nodes = (cuts[1:] + cuts[:-1]) / 2
    nodes[-1], nodes[0] = 1.0, 0.0
    return nodes
