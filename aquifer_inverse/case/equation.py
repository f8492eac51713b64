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
        whole = [np.array([0.0, 1.0])] * len(site.layer_names)
        idle = [dataclasses.replace(well, rate=0.0) for well in site.wells]
        at_rest = dataclasses.replace(
            site, sublayers=whole, wells=idle, water_table=site.strata.has_elevations
        )
        any_head = dataclasses.replace(
            sensors.take(np.argsort(sensors.river)[:1]), time=np.zeros(1)
        )
        centres = Layout([], groups.comm), np.empty(0)
        if (heads := _at_start(detail(at_rest), any_head, centres, groups)) is None:
            return Equation(is_seen=True)
        linear = Equation(True, True, (site.elements.mesh, heads[0, 0, 0]) if is_balanced else None)
        if not linearity.is_nonlinear_at_rest(site, heads):
            return linear
        # The centres may leave a well dry, and no balance. A linear fit then comes first.
        true = dataclasses.replace(linear, is_linear=False)
        return (
            linear
            if _at_start(true.applied_to(site, detail), any_head, centres, groups) is None
            else true
        )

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
        aquifer = model.aquifer
        moves = aquifer.starts_balanced or aquifer.given.is_uncertain("initial_head")
        if moves and not site.strata.has_elevations:  # the bottom lies a thickness below its head
            states = groups.attempt(lambda: model.history(parameters, np.zeros(1))[0])
            heads = groups.agree(linearity.heads_on_map(aquifer, states)[0, 0, 0])
            true = dataclasses.replace(true, rest=(site.elements.mesh, heads))
        true_site = true.applied_to(site, detail)
        is_outgrown = groups.attempt(
            lambda: linearity.is_outgrown(model, true_site, sensors, parameters, noise)
        )
        if not groups.agree(is_outgrown):
            return self
        if aquifer.starts_balanced and _at_start(true_site, sensors, fit, groups) is None:
            # A well that is far from giving its rate leaves no balance. The report will name it.
            levels = well_levels(model, parameters, 0.0)
            return self if groups.agree(any(each.left.min() <= 0 for each in levels)) else true
        return true


def _at_start(
    site: Site, sensors: Sensors, fit: tuple[Layout, Array], groups: Groups
) -> Array | None:
    """As `linearity.heads_on_map`; or None, if there is no solution."""
    model = AquiferModel(site, sensors, fit[0])
    try:
        states = groups.attempt(lambda: model.history(fit[1], np.zeros(1))[0])
    except SolveError:
        return None
    return groups.agree(linearity.heads_on_map(model.aquifer, states))
