"""What an ice run reports: its tables, fields and charts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from geobayes import Linearization, Part
from geobayes.arrays import Array
from geobayes.case.outputs import Outputs
from geobayes.fem import ResidualModel
from geobayes.parallel.prolongation import selection
from geobayes.report.estimate import Estimate
from geobayes.report.fit import fit_columns
from geobayes.report.implied import Implied, implied_entry
from geobayes.report.output import Columns, Draws, MeshFields, RunOutput
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.flow import GLEN_N_CHANGE, LOG_RATE_CHANGE, LOG_WIDTH_CHANGE, IceFlow
from icesheet_inverse.model.moving_bed import BED_CHANGE
from icesheet_inverse.model.observation import BETA
from icesheet_inverse.model.section import Section
from icesheet_inverse.model.sensors import THICKNESS
from icesheet_inverse.model.thickness import LOG_THICKNESS_CHANGE, thickened
from icesheet_inverse.physics import GRAVITY
from icesheet_inverse.report import charts, maps
from icesheet_inverse.report.layers import map_layers

# By parameter: the name of its field and of that one's sd, and the way from the one to the other.
_DEPARTURES = {
    LOG_RATE_CHANGE: ("rate_factor", "rate_factor_sd_log", np.exp),
    GLEN_N_CHANGE: ("glen_n", "glen_n_sd", np.positive),
    LOG_WIDTH_CHANGE: ("width", "width_sd_log", np.exp),
}
_FURTHER_COLUMNS = (
    *("afloat", "sliding_speed", "sliding_speed_sd"),
    *("rate_factor", "rate_factor_sd_log", "glen_n", "glen_n_sd", "bed", "bed_sd"),
    *("width", "width_sd_log", "thickness", "thickness_sd_log"),
)


@dataclass(frozen=True)
class Reporter:
    glacier: IceFlow
    survey: Survey | None
    places: Array  # of the rows of predicted.csv; NaN off the ice
    stated_drag_coefficient: Array | None  # that of [sliding], at each bed node
    searched: IceFlow | None = None  # an inversion's own flow, whose Jacobian its posterior has
    inferred_ice: IceBody | None = None  # with the thickness that was inferred, if it was

    @property
    def ice(self) -> IceBody:
        return self.inferred_ice or self.glacier.ice

    @cached_property
    def points(self) -> Array:
        """Where velocities are needed: at each vertex, on the base, and above the survey's rows."""
        ice, placed = self.glacier.ice, self.places[~np.isnan(self.places[:, 0])]
        return np.vstack([ice.body.points, self._base[0], ice.on_surface(*placed.T)])

    @cached_property
    def _base(self) -> tuple[Array, sparse.csr_array]:
        """Points on the base, and the matrix from their velocities to each column's sliding.

        A triangle's corners carry none of a quadratic's mean, so alone they would misstate it.
        """
        ice = self.glacier.ice
        if ice.footprint.dimension == 1 or self.glacier.degree == 1:
            (columns,) = np.nonzero(ice.covered)
            return ice.base_points[columns], selection(columns, len(ice.base)).T.tocsr()
        to_places, to_columns = ice.footprint.conserving(ice.covered_cells)
        return to_places @ ice.base_points, to_columns

    @property
    def _stated_beta(self) -> Array | None:
        """At each column. A coefficient of zero has a very low one."""
        stated = self.stated_drag_coefficient
        return None if stated is None else np.log(np.maximum(self._at_columns(stated), 1e-30))

    def of_forward_run(self, velocity: Array) -> RunOutput:
        output = self._of_flow(velocity, self._stated_beta)
        output.map = map_layers(self.glacier, output.meshes)
        self._add_charts(output, None)
        at_surface = velocity[self.ice.vertex_at[self.ice.covered, -1], :-1]
        fastest = np.linalg.norm(at_surface, axis=1).max()
        output.verdict.append(("good", f"Solved. The surface moves at up to {fastest:.4g} m/a."))
        return output

    def of_inversion(
        self,
        estimate: Estimate,
        implied: Implied,
        bed_rise: tuple[Array, Array] | None,
        outputs: Outputs,
        draws: int,
    ) -> RunOutput:
        """The flow is that of beta's mean, and of the rheology that the data then imply.

        `bed_rise` has the mean and the sd of the implied change of the bed, if that is uncertain.
        """
        assert self.survey is not None
        log_factors = estimate.whole(estimate.law.mean).get(LOG_THICKNESS_CHANGE)
        if log_factors is not None and self.inferred_ice is None:
            reporter = replace(self, inferred_ice=thickened(self.ice, log_factors))
            return reporter.of_inversion(estimate, implied, bed_rise, outputs, draws)
        ice, law, prior, joint = (
            self.ice,
            estimate.law,
            estimate.posterior.tempered_prior,
            implied.law,
        )

        def on_bed(values: Array) -> Array:
            return self._at_columns(estimate.whole(values)[BETA])

        beta, sd = on_bed(law.mean), on_bed(law.sd())
        model = self.glacier.velocity_model(self.points, joint.layout)
        searched = self.searched or self.glacier
        sliding = searched.velocity_model(self._base[0], joint.layout).linearize(joint.mean)
        # The models of one flow share their equations, so one solve serves both.
        if searched is self.glacier and isinstance(model, ResidualModel):
            velocity = model.observe_state()
        else:
            velocity = model.predict(joint.mean)
        output = self._of_flow(velocity.reshape(ice.body.dimension, -1).T, beta)
        output.tables["predicted.csv"] = _with_fit(
            output.tables["predicted.csv"], fit_columns(outputs, estimate)
        )
        bed = output.meshes["bed"]
        bed.fields.update(
            beta_mean=beta,
            beta_sd=sd,
            beta_prior_mean=on_bed(prior.mean),
            beta_prior_sd=on_bed(prior.sd()),
        )
        self._add_implied(output, implied, sliding)
        self._add_inferred(output, estimate, draws)
        if bed_rise:
            rise, bed.fields["bed_sd"] = (self._at_columns(a) * ice.base_share for a in bed_rise)
            bed.fields["bed"] = ice.base + rise
            plan = next(plan for plan in implied.plans if plan.name == BED_CHANGE)
            # The mean of the sds is at least the sd of the mean.
            output.summary["implied"]["bed"] = implied_entry(plan, *(a.mean() for a in bed_rise))
        columns = dict(zip(ice.footprint.names, ice.footprint.points.T, strict=True)) | {
            "mean": np.where(ice.afloat, np.nan, beta),
            "sd": np.where(ice.afloat, np.nan, sd),
            "basal_drag_kpa": bed.fields["basal_drag"],
            "basal_drag_sd_kpa": bed.fields["basal_drag_sd"],
        }
        if ice.track:
            columns["easting"], columns["northing"] = ice.track.at(columns["x"]).T
        columns |= {name: bed.fields[name] for name in _FURTHER_COLUMNS if name in bed.fields}
        if self.inferred_ice is None:
            del columns["thickness"]
        if ice.footprint.dimension == 1 and ice.width is None:
            output.say(
                "note",
                "The inferred drag includes that of the valley walls, if there are any. To tell "
                "them apart, give geometry.width.",
            )
        output.map = map_layers(self.glacier, output.meshes)
        output.tables["posterior.csv"] = {name: a[ice.covered] for name, a in columns.items()}
        for name, values in zip(ice.footprint.names, self.survey.sensors.places.T, strict=True):
            output.arrays[f"data/{name}"] = values
        output.arrays["data/quantity"] = self.survey.sensors.quantity.astype(bytes)
        self._add_charts(output, estimate)
        return output

    def _add_inferred(self, output: RunOutput, estimate: Estimate, count: int) -> None:
        """The draws of each part, the prior's sd of a rate factor, and any single values."""
        bed, prior = output.meshes["bed"], estimate.posterior.tempered_prior
        draws, parts = estimate.draws(count), {part.name: part for part in prior.layout.parts}
        singles = output.summary.setdefault("parameters", {})
        bed.draws[BETA] = draws[BETA].mapped(self._at_columns)
        if parts[BETA].size == 1:
            (itself,) = estimate.single_values(BETA, logarithmic=False)
            (coefficient,) = estimate.single_values(BETA, logarithmic=True, unit="Pa a/m")
            singles[BETA] = itself | {"sd_log": bed.fields["beta_sd"][0]}
            singles["drag_coefficient"] = coefficient
        if LOG_THICKNESS_CHANGE in parts:
            self._add_thickness(output, estimate, draws[LOG_THICKNESS_CHANGE])
        if LOG_RATE_CHANGE not in parts:
            return
        means = self._column_means(parts[LOG_RATE_CHANGE])
        given = self.ice.depth_means @ self.glacier.log_rate_factor
        bed.draws["log_rate_factor"] = draws[LOG_RATE_CHANGE].mapped(lambda a: given + a @ means.T)
        bed.fields["rate_factor_prior_sd_log"] = means @ estimate.whole(prior.sd())[LOG_RATE_CHANGE]
        if parts[LOG_RATE_CHANGE].size == 1:
            unit = f"Pa^-{self.glacier.glen_n:g}/a"
            (entry,) = estimate.single_values(LOG_RATE_CHANGE, logarithmic=True, unit=unit)
            typical = np.exp(self.glacier.log_rate_factor.mean())
            entry["median"] *= typical
            entry["interval_95"] = [typical * end for end in entry["interval_95"]]
            singles["rate_factor"] = entry

    def _add_thickness(self, output: RunOutput, estimate: Estimate, draws: Draws) -> None:
        bed, given = output.meshes["bed"], self.glacier.ice.thickness
        laws = estimate.law, estimate.posterior.tempered_prior
        sd, prior_sd = (estimate.whole(law.sd())[LOG_THICKNESS_CHANGE] for law in laws)
        bed.fields["thickness_sd_log"] = self._at_columns(sd)
        bed.fields["thickness_prior_sd_log"] = self._at_columns(prior_sd)
        bed.fields["thickness_given"] = given
        bed.draws["thickness"] = draws.mapped(lambda a: given * np.exp(self._at_columns(a)))
        if len(sd) == 1:
            (output.summary["parameters"]["thickness"],) = estimate.single_values(
                LOG_THICKNESS_CHANGE, logarithmic=True, unit="times the given value"
            )

    def _add_implied(self, output: RunOutput, implied: Implied, sliding: Linearization) -> None:
        """The rheology and the width; and the sds of the sliding and the drag."""
        ice, glacier, layout = self.ice, self.glacier, implied.law.layout
        flow, bed = (output.meshes[name].fields for name in ("ice", "bed"))
        to_columns, axes = self._base[1], ice.body.dimension
        heading = self._heading(sliding.value.reshape(axes, -1) @ to_columns.T)
        speed = bed["sliding_speed"]
        coefficient, by_speed, by_beta = glacier.drag_over_speed()(np.abs(speed), bed["beta_mean"])
        departing = [part for part in layout.parts if part.name in _DEPARTURES]
        column_means = {part.name: self._column_means(part) for part in departing}

        def at_columns(block: Array) -> Array:
            """The changes of the sliding speed, the drag and each part that departs."""
            parts = layout.whole_parts(block)
            changes = sliding.jvp(block).reshape(len(block) * axes, -1) @ to_columns.T
            faster = (changes.reshape(-1, *heading.shape) * heading).sum(axis=1)
            drag = (coefficient + by_speed * np.abs(speed)) * faster
            drag += by_beta * speed * self._at_columns(parts[BETA])
            others = (parts[name] @ means.T for name, means in column_means.items())
            return np.stack([faster, drag, *others], axis=1)

        sds, (in_columns,) = implied.spread(at_columns)
        implied.add_to(output)
        bed["sliding_speed_sd"] = in_columns[0]
        bed["basal_drag_sd"] = in_columns[1] / 1000 * ~ice.afloat  # kPa
        column, changes = ice.column_and_level[:, 0], layout.whole_parts(implied.law.mean)
        given = {
            LOG_RATE_CHANGE: glacier.log_rate_factor,
            GLEN_N_CHANGE: np.full(ice.body.size, glacier.glen_n),
        }
        for part, sd_of_mean in zip(departing, in_columns[2:], strict=True):
            (name, name_of_sd, convert), means = _DEPARTURES[part.name], column_means[part.name]
            change, sd = means @ changes[part.name], means @ sds[part.name]
            if part.name == LOG_WIDTH_CHANGE:
                assert ice.width is not None
                bed[name], bed[name_of_sd] = ice.width * convert(change), sd
                continue
            within = change[column], sd[column]
            if ice.is_within(part):
                nodes = ice.body.node_of_vertex
                within = changes[part.name][nodes], sds[part.name][nodes]
                sd = np.minimum(sd, sd_of_mean)
            bed[name], bed[name_of_sd] = convert(ice.depth_means @ given[part.name] + change), sd
            flow[name] = convert(given[part.name][ice.body.node_of_vertex] + within[0])
            flow[name_of_sd] = within[1]

    def _column_means(self, part: Part) -> sparse.csr_array:
        """From a part's values to their mean through each column."""
        if self.ice.is_within(part):
            return self.ice.depth_means
        return selection(self.ice.bed.node_of_vertex % part.size, part.size)

    def _add_charts(self, output: RunOutput, estimate: Estimate | None) -> None:
        ice, (flow, bed) = self.ice, (output.meshes[name] for name in ("ice", "bed"))
        stated = self.stated_drag_coefficient
        stated = None if stated is None else self._at_columns(stated)
        if not isinstance(ice, Section):
            output.charts += maps.charts(ice, flow, bed.fields, self.survey, estimate, stated)
            return
        surface = charts.surface(ice, flow, self.survey, estimate)
        drag = [charts.drag(ice, bed.fields)] if "basal_drag" in bed.fields else []
        if estimate:
            drag += [charts.implied(ice, bed.fields)]
        if estimate and self.inferred_ice:
            drag += [charts.thickness(ice, bed.fields, self.survey, estimate)]
        first = [charts.beta(ice, bed, stated), *drag, surface] if estimate else [surface, *drag]
        output.charts += [*first, charts.flow(ice, flow)]

    def _of_flow(self, velocity: Array, beta: Array | None) -> RunOutput:
        ice, body, places = self.ice, self.ice.body, self.places
        at_rows = np.full((len(places), body.dimension), np.nan)
        at_vertices, on_base, at_places = np.split(
            velocity, np.cumsum([len(body.points), len(self._base[0])])
        )
        at_rows[~np.isnan(places[:, 0])] = at_places
        table = dict(zip(ice.footprint.names, places.T, strict=True))
        if self.survey:
            table = self.survey.readings.table.columns()
        table |= {f"predicted_{n}": v for n, v in zip(ice.velocity_names, at_rows.T, strict=True)}
        table["predicted_speed"] = np.linalg.norm(at_rows[:, :-1], axis=1)
        if self.survey and THICKNESS in self.survey.readings.table:
            is_placed = ~np.isnan(places[:, 0])
            table["predicted_thickness"] = thickness = np.full(len(places), np.nan)
            thickness[is_placed] = ice.footprint.interpolation(places[is_placed]) @ ice.thickness

        sliding = (self._base[1] @ on_base).T
        speed = (sliding * self._heading(sliding)).sum(axis=0)
        on_bed = {"sliding_speed": speed, "afloat": ice.afloat.astype(float)}
        on_bed["thickness"] = ice.thickness
        on_bed["driving_stress"] = _driving_stress(ice)
        at_surface = at_vertices[ice.vertex_at[:, -1], :-1]
        on_bed["surface_speed"] = np.linalg.norm(at_surface, axis=1) * ice.covered
        if beta is not None:
            drag_law = self.glacier.drag_over_speed()
            on_bed["drag_coefficient"] = drag_law(speed, beta)[0] * ~ice.afloat
            on_bed["basal_drag"] = on_bed["drag_coefficient"] * speed / 1000  # kPa
        in_ice = dict(zip(ice.velocity_names, at_vertices.T, strict=True))
        meshes = {
            "ice": MeshFields(body.points, body.cells, in_ice),
            "bed": MeshFields(ice.base_points, ice.bed.cells, on_bed),
        }
        return RunOutput({"predicted.csv": table}, meshes, [])

    def _heading(self, sliding: Array) -> Array:
        """The direction of each column's sliding; on a flowline, that of the bed toward x."""
        if isinstance(self.ice, Section):
            sliding = np.vstack([np.ones(len(self.ice.x)), self.ice.slopes(self.ice.base).T])
        return sliding / np.maximum(np.linalg.norm(sliding, axis=0), 1e-300)

    def _at_columns(self, values: Array) -> Array:
        """From bed nodes, or from one value, to every column, periodic copies included."""
        bed = self.ice.bed
        return np.broadcast_to(values, (*values.shape[:-1], bed.size))[..., bed.node_of_vertex]


def _driving_stress(ice: IceBody) -> Array:
    """At each column, in kPa. On a flowline it is positive toward rising x."""
    slopes = ice.slopes(ice.surface)
    steepness = -slopes[:, 0] if isinstance(ice, Section) else np.linalg.norm(slopes, axis=1)
    return ice.density * GRAVITY * ice.thickness * steepness / 1000


def _with_fit(table: Columns, fit: dict[str, Any]) -> Columns:
    """The best estimates replace the model's. A speed and its components stay in step."""
    columns: dict[str, Any] = dict(table) | fit
    components = [name for name in ("predicted_vx", "predicted_vy") if name in table]
    if "predicted_speed" not in fit:
        columns["predicted_speed"] = np.linalg.norm([columns[name] for name in components], axis=0)
    elif fit.keys().isdisjoint(components):
        ratio = fit["predicted_speed"] / np.maximum(table["predicted_speed"], 1e-300)
        columns |= {name: ratio * columns[name] for name in components}
    return columns
