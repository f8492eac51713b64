"""The terms of rivers, drains and given inflows, along edges of a site's mesh."""

from __future__ import annotations

from dataclasses import dataclass

import dolfinx
import numpy as np
import ufl
from ufl.core.expr import Expr

from aquifer_inverse import physics
from aquifer_inverse.model.coefficients import Coefficients, Function
from geobayes.fem.forms import is_affine

# A fixed head that is gauged is held through a bed which resists as this share of a cell does.
THIN_BED = 0.005


@dataclass(frozen=True)
class BoundaryTerm:
    """Its level is `value` times `profile`.

    Attributes:
        term: Its part of the residual.
        inflow: In m^3/d, before any parameter multiplies its conductance. It has no test function.
    """

    term: ufl.Form
    inflow: ufl.Form
    value: dolfinx.fem.Constant
    profile: Function
    head: Function

    @classmethod
    def of(cls, number: int, head: Function, given: Coefficients) -> BoundaryTerm:
        site, stack, mesh = given.site, given.stack, given.spaces.mesh
        boundary = site.boundaries[number]
        layers = site.layers_of(boundary)
        value = dolfinx.fem.Constant(mesh, 0.0)
        profile = given.on_sheets(1.0 if boundary.profile is None else boundary.profile)
        bottom = None if boundary.bottom is None else given.on_sheets(boundary.bottom)
        transmissivities = [
            stack.transmissivity(n) * (n in layers) for n in range(len(site.strata.names))
        ]
        conductance, factor = given.conductance(number) if boundary.has_bed else (0.0, 1.0)
        if boundary.is_gauged:
            shortest = site.elements.mesh.measures(boundary.edges).min()
            conductance = sum(transmissivities) / (THIN_BED * shortest)
        constant = dolfinx.fem.Constant(mesh, float(conductance))

        def outflow(v: Expr, conductance: Expr) -> Expr:
            if boundary.kind == "flux":
                return physics.given_flux(v, value * profile)
            if boundary.kind == "drain":
                return physics.drain(head, v, value * profile, conductance)
            return physics.river(
                head, v, value * profile, conductance, *[bottom] * (bottom is not None)
            )

        share: Expr | float = 1.0
        if len(stack.sheets) > 1:  # the sheets share it by their transmissivities
            of_layer = given.by_layer(np.divide(transmissivities, sum(transmissivities)))
            share = given.in_cells(of_layer * given.by_piece(lambda piece: piece.share))
        along = _measure(number, given)
        if boundary.switches:
            along = along(degree=2 * site.elements.degree + 1)
        test = ufl.TestFunction(given.spaces.heads)
        term = share * outflow(test, constant * factor) * along
        return cls(term, -share * outflow(ufl.as_ufl(1.0), constant) * along, value, profile, head)

    @property
    def is_linear(self) -> bool:
        """In the head and in its value, together."""
        variables = self.head, self.profile
        rest = ufl.replace(self.term, dict.fromkeys(variables, ufl.zero()))
        return is_affine(self.term, *variables) and ufl.algorithms.expand_derivatives(rest).empty()


def _measure(number: int, given: Coefficients) -> ufl.Measure:
    site, ours = given.site, given.spaces.cells
    boundary = site.boundaries[number]
    # Each edge is taken as a side of one cell, so it may also lie within the domain.
    cells, sides = site.elements.sides(boundary.edges).T
    sheets = given.stack.sheets_of(site.layers_of(boundary))
    cells = (len(site.elements.mesh.cells) * sheets[:, None] + cells).ravel()
    order = np.argsort(ours)
    places = order[np.searchsorted(ours, cells, sorter=order).clip(max=len(ours) - 1)]
    pairs = np.column_stack([places, np.tile(sides, len(sheets))])
    facets = pairs[ours[places] == cells].astype(np.int32).ravel()
    return ufl.ds(1, domain=given.spaces.mesh, subdomain_data=[(1, facets)])
