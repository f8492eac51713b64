"""A site's flow equation on DOLFINx: its Functions, and the terms of its residual."""

from __future__ import annotations

from functools import cached_property

import dolfinx
import numpy as np
import ufl
from numpy.typing import ArrayLike
from scipy import sparse

from aquifer_inverse import physics
from aquifer_inverse.model.forcing import FOR_EVER, Forcing
from aquifer_inverse.model.parameters import check_quantities, quantity_of, spread_of
from aquifer_inverse.model.site import FAR_FIELD, Boundary, Site
from geobayes import InputError, Layout
from geobayes.arrays import Array
from geobayes.fem import Parameter
from geobayes.fem.forms import LocalVector, is_affine
from geobayes.fem.parameter import assign
from geobayes.parallel.layout import sum_over

type Function = dolfinx.fem.Function


class Aquifer:
    """The residual of a site, with the parameters of `layout`, on its ranks.

    `terms` holds a form for each line of the water budget but wells and fixed heads. Each
    property is a Function times the exponential of another, so that a parameter adds to either.
    """

    def __init__(self, site: Site, layout: Layout) -> None:
        self.site, self.layout = site, layout
        self.spaces = spaces = site.elements.spaces(layout.comm)
        self.quantities = check_quantities(site, layout)
        self.starts_balanced = site.steady or "initial_head" not in self.quantities
        self.run_count = 1 + len(site.tests)
        self.head, self.rate = (dolfinx.fem.Function(spaces.heads) for _ in range(2))
        self.time = dolfinx.fem.Constant(spaces.mesh, 0.0)
        self.initial_head = self._plain("initial_head")
        self._functions = {"initial_head": self.initial_head}
        self._test = ufl.TestFunction(spaces.heads)
        named = {"head": self.head, "rate": self.rate, "v": self._test, "time": self.time}
        named |= {"x": ufl.SpatialCoordinate(spaces.mesh)}
        # The layer that leaks stands at the initial head, unless it has its own.
        named |= dict.fromkeys(physics.HEADS, self.initial_head)
        for name in sorted(self.quantities - {"initial_head"}):
            named[name] = self._functions[name] = self._plain(name)
            if name not in physics.HEADS:
                self._functions[f"log_{name}"] = log = dolfinx.fem.Function(spaces.properties)
                named[name] *= ufl.exp(log)

        self.terms: dict[str, ufl.Form] = {}
        for name, term in physics.terms(self.quantities, site.terms):
            integrand = term(**{argument: named[argument] for argument in physics.arguments(term)})
            self.terms[name] = self.terms.get(name, 0) + integrand * ufl.dx(domain=spaces.mesh)
        self._profiles: dict[str, Function] = {}
        self.boundary_values: dict[str, dolfinx.fem.Constant] = {}  # stages and inflows
        self.boundary_terms = {
            b.name: self._along(b) for b in site.boundaries if b.kind in ("river", "flux")
        }
        self.parameters = []
        for part in layout.parts:
            function = self._functions[part.name.removesuffix("_change")]
            spread = spread_of(part, site, spaces.cells, spaces.dofs.numbers, layout.comm)
            self.parameters.append(Parameter(part, function, spread, function.x.array.copy()))
        self._vectors: dict[int, LocalVector] = {}
        loads = {name: self.boundary_inflow(name, 0.0, 1.0) for name in self.boundary_terms}
        self.forcing = Forcing.of(site, loads)
        named_dofs = [dofs for name, dofs in self.forcing.fixed_dofs.items() if name != FAR_FIELD]
        is_named = np.any([np.zeros(spaces.dofs.size, bool), *named_dofs], axis=0)
        self.takes_initial_head = ~is_named[spaces.dofs.numbers]

    @cached_property
    def residual(self) -> ufl.Form:
        """The sum of all terms."""
        # One form can have only one list of facets, so here each boundary needs a tag of its own.
        integrals = [form.integrals()[0] for form in self.boundary_terms.values()]
        facets = [(tag, part.subdomain_data()[0][1]) for tag, part in enumerate(integrals, 1)]
        tagged = [
            part.reconstruct(subdomain_id=tag, subdomain_data=facets)
            for tag, part in enumerate(integrals, 1)
        ]
        return sum(self.terms.values(), ufl.Form(tagged))

    @property
    def has_uncertain_far_field(self) -> bool:
        """Whether a parameter sets the heads that are held far away. Only the series allow it."""
        is_uncertain = any(p.function is self.initial_head for p in self.parameters)
        return is_uncertain and FAR_FIELD in self.forcing.fixed_dofs

    def assign(self, parameters: Array) -> None:
        assign(self.parameters, self.layout.split(parameters))

    def assemble(self, term: ufl.Form) -> Array:
        """This rank's share of a term's outflow at each dof, with the Functions as they stand."""
        if id(term) not in self._vectors:
            self._vectors[id(term)] = LocalVector(term)
        return self._vectors[id(term)].assemble()

    def boundary_inflow(self, name: str, head: float, value: float) -> sparse.csr_array:
        """The whole row of a boundary's inflow at each dof, for a level head and this value."""
        self.head.x.array[:], self.boundary_values[name].value = head, value
        return self.spaces.summed(-self.assemble(self.boundary_terms[name]))

    def is_linear_boundary(self, name: str) -> bool:
        """Whether its inflow is linear in the head and in its value, together."""
        term, variables = self.boundary_terms[name], (self.head, self._profiles[name])
        rest = ufl.algorithms.expand_derivatives(
            ufl.replace(term, dict.fromkeys(variables, ufl.zero()))
        )
        return is_affine(term, *variables) and rest.empty()

    def first_head(self) -> Array:
        """The background at the start. One that starts in balance gets there from this."""
        return self.initial_head.x.array * self.takes_initial_head + self._first_lifts

    def in_cells(self, quantity: str, parameters: Array) -> Array:
        """A property in each of the site's cells."""
        self.assign(parameters)
        plain, log = (self._functions[name].x.array for name in (quantity, f"log_{quantity}"))
        values = np.zeros(len(self.site.elements.mesh.cells))
        values[self.spaces.cells] = plain * np.exp(log)
        return sum_over(self.layout.comm, values)

    @cached_property
    def _first_lifts(self) -> Array:
        lifts = [p.sizes[0] * p.lift for p in self.forcing.patterns if p.times[0] == FOR_EVER]
        whole = sum(lifts, sparse.csr_array((1, self.spaces.dofs.size)))
        return whole[:, self.spaces.dofs.numbers].toarray()[0]

    def _plain(self, quantity: str) -> Function:
        """A quantity's Function, before any parameter acts on it."""
        names = [p.name for p in self.layout.parts if quantity_of(p.name) == quantity]
        if absolute := [name for name in names if not name.endswith("_change")]:
            neutral = float(absolute[0].startswith("log_"))
            return self._field(self.site.detail.get(quantity, neutral), quantity in physics.HEADS)
        if names and quantity not in self.site.values:
            raise InputError(f"A change of {quantity} needs a value or a prior to change.")
        return self._field(self.site.values.get(quantity, 0.0), quantity in physics.HEADS)

    def _field(self, values: ArrayLike, is_head: bool) -> Function:
        spaces, given = self.spaces, np.ravel(values)
        function = dolfinx.fem.Function(spaces.heads if is_head else spaces.properties)
        entries = spaces.dofs.numbers if is_head else spaces.cells
        function.x.array[:] = given if len(given) == 1 else given[entries]
        return function

    def _along(self, boundary: Boundary) -> ufl.Form:
        mesh = self.spaces.mesh
        # Each edge is taken as a side of one cell, so it may also lie within the domain.
        cells, sides = self.site.elements.sides(boundary.edges).T
        ours = self.spaces.cells
        order = np.argsort(ours)
        places = order[np.searchsorted(ours, cells, sorter=order).clip(max=len(ours) - 1)]
        facets = np.column_stack([places, sides])[ours[places] == cells].astype(np.int32).ravel()
        along = ufl.ds(1, domain=mesh, subdomain_data=[(1, facets)])

        value = self.boundary_values[boundary.name] = dolfinx.fem.Constant(mesh, 0.0)
        profile = self._field(1.0 if boundary.profile is None else boundary.profile, is_head=True)
        level, self._profiles[boundary.name] = value * profile, profile
        if boundary.kind == "flux":
            return physics.given_flux(self._test, level) * along
        conductance = dolfinx.fem.Constant(mesh, float(boundary.conductance))
        return physics.river(self.head, self._test, level, conductance) * along
