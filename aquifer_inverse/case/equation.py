"""Which equation solves a case: the linear one, until a solution shows that it will not do."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aquifer_inverse.model import linearity
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.dry_wells import well_levels
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from geobayes import Groups, Layout, SolveError
from geobayes.arrays import Array
from geobayes.mesh.nodes import NodeMesh
from geobayes.mesh.transfer import interpolation

type Detail = Callable[[Site], Site]  # gives a site its sub-layers, and its radial lines


@dataclass(frozen=True)
class Equation:
    """What has been found out so far. It holds for any mesh of the case.

    Attributes:
        is_linear: Whether the site is `linearised`.
        is_seen: Whether its heads at rest have been looked at.
        rest: The water table at rest, at the vertices of a mesh, if a solve had to give it.
    """

    is_linear: bool = True
    is_seen: bool = False
    rest: tuple[NodeMesh, Array] | None = None

    def applied_to(self, site: Site, detail: Detail) -> Site:
        if self.rest:
            mesh, heads = self.rest
            at_dofs = np.full(site.elements.size, heads[0])
            if np.ptp(heads) > 1e-9:
                at_dofs = interpolation(mesh, site.elements.points) @ heads
            site = dataclasses.replace(site, rest_head=at_dofs)
        return detail(linearity.linearised(site) if self.is_linear else site)

    def seen_at_rest(
        self, site: Site, detail: Detail, sensors: Sensors, groups: Groups
    ) -> Equation:
        """At the priors' centres. Beds and bottoms may show at once that it is not linear."""
        has_beds = any(boundary.switches for boundary in site.boundaries)
        is_balanced = site.steady or "initial_head" not in site.values_of(0)
        if self.is_seen or not (has_beds or (is_balanced and site.strata.has_elevations)):
            return self
        # Sub-layers need the water table at rest, and make no difference to it.
        plain = dataclasses.replace(site, sublayers=[np.array([0.0, 1.0])] * len(site.layer_names))
        plain = dataclasses.replace(plain, water_table=plain.strata.has_elevations)
        any_head = dataclasses.replace(
            sensors.take(np.argsort(sensors.river)[:1]), time=np.zeros(1)
        )
        try:
            model = AquiferModel(detail(plain), any_head, Layout([], groups.comm))
            heads = groups.attempt(lambda: _at_start(model, np.empty(0)))
        except SolveError:  # as where a well is dry; a linear fit will show more
            return Equation(is_seen=True)
        heads = groups.agree(heads)
        rest = (site.elements.mesh, heads[0, 0, 0]) if is_balanced else None
        return Equation(not linearity.is_nonlinear_at_rest(site, heads), True, rest)

    def judged(
        self,
        site: Site,
        detail: Detail,
        sensors: Sensors,
        fit: tuple[Layout, Array],
        noise: float,
        groups: Groups,
    ) -> Equation:
        """At a `fit` of the linear equation. `noise` is the readings' sd, in m."""
        (layout, parameters), true = fit, dataclasses.replace(self, is_linear=False)
        model = AquiferModel(self.applied_to(site, detail), sensors, layout)
        moves = model.aquifer.starts_balanced or model.aquifer.given.is_uncertain("initial_head")
        if moves and not site.strata.has_elevations:  # the bottom lies a thickness below its head
            heads = groups.attempt(lambda: _at_start(model, parameters))
            true = dataclasses.replace(
                true, rest=(site.elements.mesh, groups.agree(heads[0, 0, 0]))
            )
        true_site = true.applied_to(site, detail)
        is_outgrown = groups.attempt(
            lambda: linearity.is_outgrown(model, true_site, sensors, parameters, noise)
        )
        if not groups.agree(is_outgrown):
            return self
        if model.aquifer.starts_balanced:
            try:
                groups.attempt(
                    lambda: _at_start(AquiferModel(true_site, sensors, layout), parameters)
                )
            except SolveError:
                # A well that is far from giving its rate leaves no balance. The report says so.
                levels = well_levels(model, parameters, 0.0)
                if groups.agree(any(each.dry_time is not None for each in levels)):
                    return self
        return true


def _at_start(model: AquiferModel, parameters: Array) -> Array:
    return linearity.heads_on_map(model.aquifer, model.history(parameters, np.zeros(1))[0])
