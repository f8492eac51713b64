"""An aquifer as plain arrays: its layers, their properties, and what drives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from aquifer_inverse import physics
from aquifer_inverse.model.arguments import check_field, check_name
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.radial import RadialElements
from aquifer_inverse.model.strata import ELEVATIONS, Strata
from aquifer_inverse.model.stresses import (
    FAR_FIELD,
    WELLS,
    Boundary,
    Schedule,
    Well,
    changes,
    places_of,
)
from geobayes.arrays import Array, Indices
from geobayes.errors import InputError, blaming

WEATHER = ("recharge", "evaporation")
# A site's own values of these are its first layer's. Its other values serve every layer.
FROM_ABOVE = (
    *WEATHER,
    "recharge_factor",
    "evaporation_factor",
    "leakage_resistance",
    "leakage_head",
)


@dataclass(frozen=True)
class Layer:
    """One aquifer of several, in which water flows horizontally.

    Attributes:
        name: By which wells, sensors and parameters name it.
        values: As a Site's, and in place of those. All layers but the first need a "resistance"
            to the one above, in d.
    """

    name: str
    values: Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class Site:
    """An aquifer, in metres and days. Whatever the model would ignore or misread raises InputError.

    Attributes:
        elements: The mesh, and the degree of the head.
        values: Properties, by cell or as numbers; and heads, by dof or as numbers. `physics` names
            them. One that has a prior needs no value. With no initial head, the aquifer starts in
            balance. In place of "thickness" it may have "bottom", and perhaps "top", by cell.
        wells, boundaries: Its forcing.
        steady: Whether it is at its steady state, with the wells pumping.
        far_edges: Pairs of vertices that keep their initial head, as if the aquifer went on.
        zones: Each cell's, counted from 0, for a parameter with one value a zone.
        detail: Factors, by cell, on inferred properties: what a median has that nodes cannot hold.
        terms: Further terms of the flow equation, by their line in the water budget. One with the
            name of ours replaces it. See `physics`.
        layers: From the top down, if there are several.
        weather: "recharge" and "evaporation" in m/d, where they vary in time. Times may be
            negative. The first value holds from before its time.
        water_table: Whether the saturated thickness follows the head. By default it does where a
            bottom is given.
        rest_head: The water table at rest, by dof, if there is no initial head to give it.
        sublayers: For each layer, where it is cut: shares of its thickness, from 0 at its top to 1.
            By default the model chooses.
        skin_reaches: By well's number: see `physics.past_the_wall`. Chosen with the sub-layers.
        radial: Lines from the wells, on which a uniform and unbounded aquifer is solved instead.
        fineness: A factor on the number of sub-layers and of steps in time that the model chooses.
    """

    elements: HeadElements
    values: Mapping[str, ArrayLike]
    wells: Sequence[Well] = ()
    boundaries: Sequence[Boundary] = ()
    steady: bool = False
    far_edges: Indices = field(default_factory=lambda: np.empty((0, 2), int))
    zones: Indices | None = None
    detail: Mapping[str, Array] = field(default_factory=dict)
    terms: Mapping[str, physics.Term] = field(default_factory=dict)
    layers: Sequence[Layer] = ()
    weather: Mapping[str, Schedule] = field(default_factory=dict)
    water_table: bool | None = None
    rest_head: Array | None = None
    sublayers: Sequence[Array] | None = None
    skin_reaches: Mapping[int, float] = field(default_factory=dict)
    radial: RadialElements | None = None
    fineness: float = 1.0

    def __post_init__(self) -> None:
        self._check_fields("values", self.values)
        self._check_fields("detail", {n.partition("[")[0]: v for n, v in self.detail.items()})
        names = [layer.name.lower() for layer in self.layers]
        for number, layer in enumerate(self.layers):
            if not layer.name or layer.name.lower() in names[:number]:
                raise InputError(f"layers[{number}]: give it a name of its own.")
            self._check_fields(f"layer {layer.name}: values", layer.values)
        for name, schedule in self.weather.items():
            check_name("weather", name, WEATHER)
            changes(schedule, f"weather[{name!r}]", -np.inf)
            if self.steady or name in self.values_of(0):
                raise InputError(f"weather[{name!r}]: needs a transient site with no other {name}.")
        if self.zones is not None:
            zones, count = np.asarray(self.zones), len(self.elements.mesh.cells)
            if zones.shape != (count,) or zones.dtype.kind not in "iu" or zones.min() < 0:
                raise InputError(f"zones: give an integer from 0 up for each of the {count} cells.")
        self._check_boundaries()
        if self.steady:
            schedules = [(f"well {well.name}", well.rate) for well in self.wells]
            schedules += [(f"boundary {b.name}", b.value) for b in self.boundaries]
            for key, schedule in schedules:
                if len(changes(schedule)[0]) > 1:
                    raise InputError(f"{key}: a steady site has no schedule. Give one value.")
            for well in (well for well in self.wells if well.slug):
                raise InputError(f"well {well.name}: a steady site has no slug. Remove it.")

    @property
    def layer_names(self) -> list[str]:
        """A site with no `layers` has one, with no name."""
        return [layer.name for layer in self.layers] or [""]

    def values_of(self, layer: int) -> dict[str, ArrayLike]:
        """The layer's own, and those of the site's that serve it."""
        own = self.layers[layer].values if self.layers else {}
        return {n: v for n, v in self.values.items() if self.serves(n, layer)} | dict(own)

    @property
    def layer_values(self) -> list[dict[str, ArrayLike]]:
        """`values_of` each layer, from the top down."""
        return [self.values_of(layer) for layer in range(len(self.layer_names))]

    def serves(self, quantity: str, layer: int) -> bool:
        """Whether the site's value or parameter is this layer's, if that has none of its own."""
        if quantity == "specific_yield":  # with no elevations, lower layers stay confined
            return layer == 0 or "bottom" in self.layers[layer].values
        return layer > 0 if quantity == "resistance" else layer == 0 or quantity not in FROM_ABOVE

    @property
    def has_water_table(self) -> bool:
        """Whether the saturated thickness follows the head."""
        return "bottom" in self.values_of(0) if self.water_table is None else self.water_table

    @property
    def is_linear(self) -> bool:
        """As far as our own terms go."""
        return not (self.has_water_table or any(b.switches for b in self.boundaries))

    @cached_property
    def strata(self) -> Strata:
        elements, layers = self.elements, self.layer_values

        def at_rest(values: Mapping[str, ArrayLike]) -> Array:
            given = values.get("initial_head", self.highest_level)
            heads = np.ravel(given if self.rest_head is None else self.rest_head)
            return heads if len(heads) == 1 else heads[elements.cell_dofs].mean(axis=1)

        return Strata.of(self.layer_names, layers, [*map(at_rest, layers)], elements.mesh)

    @property
    def highest_level(self) -> float:
        """Of the boundaries and of the layer that leaks, at the start: a guess of the heads."""
        levels = [
            b.levels(self.elements.dofs_on(b.edges))[0] for b in self.boundaries if b.kind != "flux"
        ]
        levels.append(np.ravel(self.values_of(0).get("leakage_head", [])))
        return float(max(np.concatenate(levels), default=0.0))

    @property
    def tests(self) -> list[str]:
        """The pumping tests' names; one with no name if no well has any."""
        return sorted({well.test for well in self.wells if well.test}) or [""]

    @property
    def properties(self) -> list[str]:
        """The names of ours, and of those that its own terms ask for."""
        return [*physics.PROPERTIES, *physics.own_quantities(self.terms)]

    @cached_property
    def well_cells(self) -> Indices:
        """The cell that holds each well. Refuses one that is outside the domain."""
        cells = self.elements.cells_at(places_of(self.wells))
        if (cells < 0).any():
            well = self.wells[int(cells.argmin())]
            raise InputError(
                f"well {well.name} at ({well.x:.10g}, {well.y:.10g}) is outside the domain. "
                "Correct its x and y."
            )
        return cells

    @cached_property
    def well_openings(self) -> Array:
        """A row for each well: see `Strata.opening`."""
        openings = np.empty((len(self.wells), 2))
        for row, (well, cell) in enumerate(zip(self.wells, self.well_cells, strict=True)):
            with blaming(f"well {well.name}"):
                openings[row] = first, last = self.strata.opening(cell, well.layer, well.screen)
                if well.radius is None and np.ceil(last) - np.floor(first) > 1:
                    raise InputError("is open to several layers, so it needs a radius. Add one.")
        return openings

    def layers_of(self, boundary: Boundary) -> list[int]:
        if boundary.layer is None:
            return [0] if boundary.has_bed else list(range(len(self.layer_names)))
        with blaming(f"boundary {boundary.name}"):
            return [self.strata.number(boundary.layer)]

    def _check_fields(self, key: str, fields: Mapping[str, ArrayLike]) -> None:
        for name, given in fields.items():
            check_name(key, name, (*self.properties, *physics.HEADS, *ELEVATIONS))
            if name in physics.HEADS:
                check_field(f"{key}[{name!r}]", given, self.elements.size, "dofs")
            else:
                count, positive = (
                    len(self.elements.mesh.cells),
                    name in physics.PROPERTIES and name not in physics.SIGNED,
                )
                check_field(f"{key}[{name!r}]", given, count, "cells", positive=positive)
        if key != "detail" and np.asarray(fields.get("specific_yield", 0.0)).max() > 1:
            raise InputError(f"{key}['specific_yield']: is over 1. Give a fraction.")

    def _check_boundaries(self) -> None:
        elements = self.elements
        if len(self.far_edges):
            self._check_edges("far_edges", self.far_edges)
        for number, boundary in enumerate(self.boundaries):
            key, earlier = f"boundary {boundary.name}", self.boundaries[:number]
            if boundary.name in (FAR_FIELD, WELLS, *(other.name for other in earlier)):
                raise InputError(f"{key}: that name is taken. Give it another.")
            self._check_edges(f"{key}: edges", boundary.edges)
            if boundary.profile is not None:
                check_field(f"{key}: profile", boundary.profile, elements.size, "dofs")
            if boundary.bottom is not None:
                self._check_bed(key, boundary)
            own, layers = elements.edge_keys(boundary.edges), set(self.layers_of(boundary))
            # A flux or a river would count twice there.
            if boundary.kind != "head" and len(np.unique(own)) < len(own):
                raise InputError(f"{key}: has an edge twice. Give each once.")
            for other in earlier:
                meets = not layers.isdisjoint(self.layers_of(other))
                is_fixed = meets and "head" in (boundary.kind, other.kind)
                if is_fixed and np.isin(own, elements.edge_keys(other.edges)).any():
                    raise InputError(
                        f"{key}: shares an edge with {other.name}, and a fixed head overrides all "
                        "else. Name that edge once."
                    )

    def _check_bed(self, key: str, river: Boundary) -> None:
        assert river.bottom is not None
        check_field(f"{key}: bottom", river.bottom, self.elements.size, "dofs")
        dofs = self.elements.dofs_on(river.edges)
        bottom = np.broadcast_to(river.bottom, self.elements.size)[dofs]
        if (depths := river.levels(dofs).min(axis=0) - bottom).min() < -1e-9:
            x, y = self.elements.points[dofs[depths.argmin()]]
            raise InputError(
                f"{key}: its stage is {-depths.min():.3g} m below its bottom at ({x:.10g}, "
                f"{y:.10g}). Correct one of them."
            )

    def _check_edges(self, key: str, edges: Indices) -> None:
        if (
            not isinstance(edges, np.ndarray)
            or edges.shape[1:] != (2,)
            or edges.dtype.kind not in "iu"
        ):
            raise InputError(f"{key}: give an integer array, with a pair of vertices in each row.")
        if not (is_edge := self.elements.sides(edges)[:, 0] >= 0).all():
            pair = edges[is_edge.argmin()].tolist()
            raise InputError(
                f"{key}: no edge of the mesh joins the vertices {pair}. "
                "Take the edges from the same mesh."
            )
