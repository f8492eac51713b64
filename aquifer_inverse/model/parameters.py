"""What the parts of a parameter vector mean to an aquifer.

A part named "log_conductivity" is ln K itself; one named "log_conductivity_change" multiplies the
conductivity that the site or another part gives. Without "log_", a part is added. A part has one
value, one for each vertex, or one for each zone. "log_conductivity[NAME]" is that of one layer.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse import physics
from aquifer_inverse.model.arguments import check_name
from aquifer_inverse.model.site import Site
from geobayes import InputError, Part
from geobayes.arrays import Indices
from geobayes.parallel.prolongation import selection

# These have a value for each well that has a radius, or for each river and drain.
ONE_EACH = ("skin", "casing_radius", "conductance")


@dataclass(frozen=True)
class Meaning:
    quantity: str
    layer: str | None
    is_log: bool
    is_change: bool

    @classmethod
    def of(cls, part_name: str) -> Meaning:
        found = re.fullmatch(r"(log_)?(.*?)(?:\[(.*)\])?(_change)?", part_name, re.DOTALL)
        assert found is not None
        return cls(found[2], found[3], bool(found[1]), bool(found[4]))

    @property
    def label(self) -> str:
        """As in a summary: conductivity[NAME]."""
        return self.quantity if self.layer is None else f"{self.quantity}[{self.layer}]"


def layers_of(site: Site, part: str, parts: Collection[str]) -> list[int]:
    """Those that a part acts in. One that names none leaves out the layers that have their own."""
    meaning, names = Meaning.of(part), site.layer_names
    if meaning.layer is not None:
        check_name(f"The layer of {part}", meaning.layer, names)
        return [names.index(meaning.layer)]
    others = [
        m for m in map(Meaning.of, parts) if m.quantity == meaning.quantity and not m.is_change
    ]
    own = {m.layer for m in others} | {x.name for x in site.layers if meaning.quantity in x.values}
    return [
        layer
        for layer, name in enumerate(names)
        if (meaning.is_change if name in own else site.serves(meaning.quantity, layer))
    ]


def owners(site: Site, quantity: str) -> list[int]:
    """The numbers of the wells, or of the boundaries, that have one of ONE_EACH."""
    if quantity == "conductance":
        return [number for number, boundary in enumerate(site.boundaries) if boundary.has_bed]
    return [number for number, well in enumerate(site.wells) if well.radius]


def quantities_by_layer(site: Site, parts: Collection[str]) -> list[set[str]]:
    """Those that have a value or a prior. Refuses a set that makes no aquifer."""
    own = physics.own_quantities(site.terms)
    allowed = [f"log_{name}" for name in (*site.properties, "casing_radius", "conductance")]
    allowed += [*physics.SIGNED, "skin", *physics.HEADS, *own]
    known = [set(values) for values in site.layer_values]
    known[0].update(site.weather)
    for part in parts:
        meaning = Meaning.of(part)
        check_name("The aquifer's parameters", "log_" * meaning.is_log + meaning.quantity, allowed)
        if meaning.quantity not in ONE_EACH and not meaning.is_change:
            for layer in layers_of(site, part, parts):
                known[layer].add(meaning.quantity)
    for meaning in (m for m in map(Meaning.of, parts) if m.is_change):
        if meaning.quantity not in {*ONE_EACH, *physics.ONE_BY_DEFAULT, "thickness"}.union(*known):
            raise InputError(f"A change of {meaning.quantity} needs a value or a prior to change.")

    for layer, (name, has) in enumerate(zip(site.layer_names, known, strict=True)):
        if "bottom" in has:
            has.add("thickness")
        terms, missing = dict(physics.terms(has, site.terms)), []
        if "conduction" not in terms:
            missing += [name for name in ("conductivity", "thickness") if name not in has]
        if "storage" not in terms and not site.steady:
            missing.append("specific_storage or specific_yield")
        if "leakage_head" in has and "leakage" not in terms:
            missing.append("leakage_resistance, to go with leakage_head")
        if layer > 0 and "resistance" not in has:
            missing.append("resistance")
        if "initial_head" not in has and any("initial_head" in other for other in known):
            missing.append("initial_head, as other layers have")
        if missing:
            what = f"Layer {name}" if name else "The aquifer"
            raise InputError(f"{what} needs {missing[0]}. Give it a value, or a prior.")
    return known


def rows_of(part: Part, site: Site, entries: Indices) -> sparse.csr_array:
    """From a part's values to these cells of the site or, if it is a head, to these dofs."""
    mesh, is_head = site.elements.mesh, Meaning.of(part.name).quantity in physics.HEADS
    if part.size == 1:
        return selection(np.zeros(len(entries), int), 1)
    if site.radial:
        raise InputError(f"{part.name} varies from place to place, so the site cannot be radial.")
    if part.size == mesh.size and part.coordinates is not None:
        if is_head:
            return site.elements.from_vertices(entries)
        return cell_means(mesh.cells[entries], part.size)
    if site.zones is not None and part.size == np.max(site.zones) + 1 and not is_head:
        return selection(np.asarray(site.zones)[entries], part.size)
    raise InputError(f"{part.name} has {part.size} values. Give it one, or put it on the mesh.")


def cell_means(cells: Indices, vertices: int) -> sparse.csr_array:
    """From values at the vertices to values at the cells' centres."""
    starts = np.arange(len(cells) + 1) * 3
    return sparse.csr_array(
        (np.full(cells.size, 1 / 3), cells.flatten(), starts), (len(cells), vertices)
    )
