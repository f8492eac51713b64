"""A site's flow equation on DOLFINx: the terms of its residual, and its constraints."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from functools import cached_property

import dolfinx
import numpy as np
import ufl
from scipy import sparse
from ufl.core.expr import Expr

from aquifer_inverse import physics
from aquifer_inverse.model import water_table
from aquifer_inverse.model.boundaries import BoundaryTerm
from aquifer_inverse.model.coefficients import Coefficients, Function
from aquifer_inverse.model.forcing import FOR_EVER, Forcing, weather_drive
from aquifer_inverse.model.parameters import Meaning, quantities_by_layer
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stack import Stack
from aquifer_inverse.model.stresses import FAR_FIELD
from geobayes import Layout
from geobayes.arrays import Array
from geobayes.fem import Constraints
from geobayes.fem.forms import LocalVector
from geobayes.fem.parameter import assign
from geobayes.parallel.layout import sum_over


class Aquifer:
    """The residual of a site, with the parameters of `layout`, on its ranks.

    Attributes:
        terms: A form for each line of the water budget but wells and boundaries.
        content: The water that can drain, where the water table can leave a layer. Its rate of
            change is a further term.
        drives: The Constants that follow schedules, by their names in `forcing`.
        start: The initial head, where no boundary fixes it.
    """

    def __init__(self, site: Site, layout: Layout) -> None:
        self.site, self.layout = site, layout
        self.known = quantities_by_layer(site, layout.columns)
        self.stack = Stack(site, [Meaning.of(name).quantity for name in layout.columns])
        self.given = given = Coefficients(self.stack, layout)
        self.spaces = spaces = given.spaces
        self.starts_balanced = site.steady or "initial_head" not in self.known[0]
        self.run_count = 1 + len(site.tests)
        # Only a steady aquifer needs a rim that holds its heads, so an uncertain one is let go.
        self.forcing = Forcing.of(self.stack, site.steady or not given.is_uncertain("initial_head"))
        self.head, self.rate = (dolfinx.fem.Function(spaces.heads) for _ in range(2))
        self.time = dolfinx.fem.Constant(spaces.mesh, 0.0)
        self._test = ufl.TestFunction(spaces.heads)
        self._quantity = functools.cache(self._new_quantity)

        self.drives: dict[str, dolfinx.fem.Constant] = {
            weather_drive(name): dolfinx.fem.Constant(spaces.mesh, 0.0) for name in site.weather
        }
        self.terms: dict[str, ufl.Form] = {}
        self.content: ufl.Form | None = None
        self._add_terms_of_sheets()
        self._add_connections()
        self.boundaries = {
            boundary.name: BoundaryTerm.of(number, self.head, given)
            for number, boundary in enumerate(site.boundaries)
            if not boundary.is_fixed
        }
        self.drives |= {name: boundary.value for name, boundary in self.boundaries.items()}
        is_free = ~self.forcing.is_named
        self.start = given.head("initial_head", self.stack.ties @ sparse.diags_array(1.0 * is_free))
        self.parameters = given.parameters
        self._vectors: dict[int, LocalVector] = {}

    @cached_property
    def residual(self) -> ufl.Form:
        """The sum of all terms."""
        # One form can have only one list of facets, so here each boundary needs a tag of its own.
        integrals = [boundary.term.integrals()[0] for boundary in self.boundaries.values()]
        facets = [(tag, part.subdomain_data()[0][1]) for tag, part in enumerate(integrals, 1)]
        tagged = [
            part.reconstruct(subdomain_id=tag, subdomain_data=facets)
            for tag, part in enumerate(integrals, 1)
        ]
        return sum(self.terms.values(), ufl.Form(tagged))

    @property
    def has_uncertain_far_field(self) -> bool:
        """Whether a parameter sets the heads that are held far away. Only the series allow it."""
        return self.given.is_uncertain("initial_head") and FAR_FIELD in self.forcing.fixed_dofs

    def constraints(self, heads: Array | None = None) -> Constraints:
        """With the fixed dofs at these `heads`, or at zero; and the stack's ties."""
        stack, numbers = self.stack, self.spaces.dofs.numbers
        (fixed,) = np.nonzero(self.forcing.is_fixed[numbers])
        constraints = Constraints(self.spaces.heads)
        constraints.fix(fixed, 0.0 if heads is None else heads[fixed])
        if not stack.is_head.all():
            (tied,) = np.nonzero(~stack.is_head[numbers])
            constraints.tie_rows(tied, stack.ties[numbers[tied]] @ self.spaces.to_global_dofs())
        return constraints

    def assign(self, parameters: Array) -> None:
        assign(self.parameters, self.layout.split(parameters))

    def assemble(self, term: ufl.Form) -> Array:
        """This rank's share of a term's outflow at each dof, with the Functions as they stand."""
        if id(term) not in self._vectors:
            self._vectors[id(term)] = LocalVector(term)
        return self._vectors[id(term)].assemble()

    def first_head(self) -> Array:
        """The background at the start. One that starts in balance gets there from this."""
        return self.start.x.array + self._first_lifts

    def in_cells(self, quantity: str, parameters: Array, layer: int = 0) -> Array:
        """A layer's property in each of the site's cells. Its thickness is the one at rest."""
        self.assign(parameters)
        given, sheet = self.given, self.stack.sheets_of([layer])[0]
        plain, log = (function.x.array for function in given.functions(quantity))
        (own,) = np.nonzero(given.pieces == sheet)
        sums, counts = (
            sum_over(
                self.layout.comm, np.bincount(given.cells[own], w, self._cell_count).astype(float)
            )
            for w in ((plain * np.exp(log))[own], None)
        )
        share = self.stack.pieces[sheet].share if quantity == "thickness" else 1.0
        return np.broadcast_to(sums / counts / share, len(self.site.elements.mesh.cells))

    @property
    def _cell_count(self) -> int:
        return 1 if self.site.radial else len(self.site.elements.mesh.cells)

    @cached_property
    def _first_lifts(self) -> Array:
        lifts = [p.sizes[0] * p.lift for p in self.forcing.patterns if p.times[0] == FOR_EVER]
        whole = sum(lifts, sparse.csr_array((1, self.stack.size)))
        return whole[:, self.spaces.dofs.numbers].toarray()[0]

    def _add_terms_of_sheets(self) -> None:
        site, given = self.site, self.given
        by_layer = [physics.terms(known, site.terms) for known in self.known]
        is_sheet = given.by_piece(lambda piece: piece.kind == "sheet") > 0
        is_uppermost = given.by_piece(lambda piece: piece.above) == 0
        changed, level = {}, None
        if site.has_water_table:
            changed["thickness"] = water_table.saturated_thickness(self.head, given)
            level = water_table.level(self.head, given, self.known)
        for name, term in dict.fromkeys(pair for terms in by_layer for pair in terms):
            asked = physics.arguments(term)
            acts = is_sheet & (given.by_layer([(name, term) in terms for terms in by_layer]) > 0)
            acts &= is_uppermost | ("thickness" in asked)
            drains = {"specific_yield", "rate"} <= set(asked)
            has_gaps = len(self.stack.pieces) > 1
            if drains and level is not None and not site.steady:
                self.content = self._form(term, changed | {"rate": level}, acts.astype(float))
                continue
            if drains and site.strata.has_elevations and not site.has_water_table:
                is_elastic = given.by_layer(["specific_storage" in known for known in self.known])
                acts &= given.by_layer(site.strata.is_confined.astype(float)) * is_elastic == 0
                has_gaps = True
            self._add(name, self._form(term, changed, acts.astype(float) if has_gaps else None))

    def _add_connections(self) -> None:
        given, stack = self.given, self.stack
        for name, kind, term in physics.CONNECTIONS:
            if any(piece.kind == kind for piece in stack.pieces):
                weights = given.by_piece(lambda piece: stack.weight(piece) * (piece.kind == kind))  # noqa: B023
                self._add(name, self._form(term, {}, weights, is_areal=kind in ("gap", "aquitard")))

    def _add(self, name: str, form: ufl.Form) -> None:
        self.terms[name] = self.terms.get(name, 0) + form

    def _form(
        self,
        term: physics.Term,
        changed: Mapping[str, Expr],
        weights: Array | None,
        *,
        is_areal: bool = True,
    ) -> ufl.Form:
        """`weights` go by cell, and are zero where the term does not act."""
        asked = physics.arguments(term)
        integrand = term(**{n: changed[n] if n in changed else self._quantity(n) for n in asked})
        if weights is not None:
            integrand *= self.given.in_cells(weights)
        if self.site.radial and is_areal:
            integrand *= 2 * ufl.pi * self._quantity("x")[0]
        if not self.site.has_water_table:
            return integrand * ufl.dx(domain=self.spaces.mesh)
        # UFL would choose a degree for the rounded corners that takes several times as long.
        degree = 2 * self.stack.grid.degree + bool(self.site.radial)
        return integrand * ufl.dx(domain=self.spaces.mesh, degree=degree)

    def _new_quantity(self, name: str) -> Expr | Function:
        given, wells = self.given, self.site.wells
        variables = {"head": self.head, "rate": self.rate, "v": self._test, "time": self.time}
        if name in variables:
            return variables[name]
        if name == "x":
            return ufl.SpatialCoordinate(self.spaces.mesh)
        if name == "skin":
            return given.of_wells(name, [well.skin for well in wells])
        if name == "casing_radius":
            return given.of_wells(name, [well.casing or 0.0 for well in wells])
        if name == "reach":
            return given.in_cells(given.by_piece(lambda piece: piece.reach))
        if name == "leakage_head":
            return self._leakage_head()
        if name in physics.HEADS:
            return given.head(name)
        is_known = given.is_uncertain(name) or any(name in known for known in self.known)
        value = given.expression(name) if is_known else ufl.as_ufl(1.0)
        return value * self.drives.get(weather_drive(name), 1.0)

    def _leakage_head(self) -> Expr:
        """The layer that leaks stands at the initial head, unless it has its own."""
        has_own = ["leakage_head" in k for k in self.known if "leakage_resistance" in k]
        if not any(has_own):
            return self._quantity("initial_head")
        if all(has_own):
            return self.given.head("leakage_head")
        lacks = self.given.by_layer(["leakage_head" not in known for known in self.known])
        return self.given.head("leakage_head") + self.given.in_cells(lacks) * self._quantity(
            "initial_head"
        )
