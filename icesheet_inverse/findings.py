"""What an ice run reports: its tables, fields and charts."""

from dataclasses import dataclass

import numpy as np

from geobayes import Gaussian
from geobayes.app.study import Estimate, Findings, MeshFields, single_value
from geobayes.arrays import Array
from icesheet_inverse import charts
from icesheet_inverse.glacier import BETA, Glacier
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Survey

# The sd of basal drag comes from this many draws, which gives it to 4 %.
DRAG_DRAWS = 320


@dataclass(frozen=True)
class Scene:
    section: Section
    survey: Survey | None
    stated_drag_coefficient: Array | None  # that of [sliding], at each bed node

    @property
    def _row_x(self) -> Array:
        return self.section.x if self.survey is None else self.survey.x

    @property
    def points(self) -> Array:
        """Where velocities are needed: at each vertex, then above each row of the survey."""
        placed = self._row_x[~np.isnan(self._row_x)]
        return np.vstack([self.section.body.points, self.section.on_surface(placed)])

    def of_forward_run(self, velocity: Array) -> Findings:
        findings = self._of_flow(velocity, self.stated_drag_coefficient)
        findings.charts.append(charts.surface(self.section, findings.meshes["ice"], self.survey))
        if self.stated_drag_coefficient is not None:
            findings.charts.append(charts.drag(self.section, findings.meshes["bed"].fields))
        findings.charts.append(charts.flow(self.section, findings.meshes["ice"]))
        fastest = np.abs(velocity[self.section.vertex_grid[:, -1], 0]).max()
        findings.verdict.append(("good", f"Solved. The surface moves at up to {fastest:.4g} m/a."))
        return findings

    def of_inversion(
        self, estimate: Estimate, glacier: Glacier, joint: Gaussian, draws: int
    ) -> Findings:
        """`joint` is the prior of beta and of the rheology, if that is uncertain."""
        assert self.survey is not None
        section = self.section
        posterior = estimate.law
        prior = estimate.posterior.tempered_prior

        def on_bed(values: Array) -> Array:
            return self._at_columns(estimate.whole(values)[BETA])

        def with_beta(rheology: Array, beta: Array) -> Array:
            return joint.layout.join(joint.layout.split(rheology) | {BETA: beta})

        model = glacier.velocity_model(self.points, joint.layout)
        centre = with_beta(joint.mean, posterior.mean)
        beta, sd = on_bed(posterior.mean), on_bed(posterior.sd())
        findings = self._of_flow(
            model.predict(centre).reshape(2, -1).T, np.exp(beta[: section.bed.size])
        )
        bed = findings.meshes["bed"]

        # drag = exp(beta) * sliding speed, linearised in beta and in the rheology.
        sliding = model.observing(glacier.velocity_observation(section.base_points)).linearize(
            centre
        )
        stream = estimate.stream.child("basal drag")
        squares = np.zeros(len(section.x))
        for members in np.arange(DRAG_DRAWS).reshape(-1, 32).tolist():
            change = posterior.deviations(stream.child(BETA), members)
            faster = sliding.jvp(with_beta(joint.deviations(stream, members), change))
            through_speed = self._drag(bed.fields["drag_coefficient"], faster[:, : len(section.x)])
            squares += ((through_speed + bed.fields["basal_drag"] * on_bed(change)) ** 2).sum(
                axis=0
            )

        bed.fields.update(
            beta_mean=beta,
            beta_sd=sd,
            beta_prior_mean=on_bed(prior.mean),
            beta_prior_sd=on_bed(prior.sd()),
            basal_drag_sd=np.sqrt(squares / DRAG_DRAWS),
        )
        bed.draws[BETA] = self._at_columns(estimate.draws(draws)[BETA])
        findings.tables["posterior.csv"] = {
            "x": section.x,
            "mean": beta,
            "sd": sd,
            "basal_drag_kpa": bed.fields["basal_drag"],
            "basal_drag_sd_kpa": bed.fields["basal_drag_sd"],
        }
        findings.arrays["data/x"] = self.survey.sensors.x
        findings.arrays["data/quantity"] = self.survey.sensors.quantity.astype(bytes)
        if prior.layout.size == 1:
            findings.summary["parameters"] = {
                BETA: single_value(beta[0], sd[0], logarithmic=False) | {"sd_log": sd[0]},
                "drag_coefficient": single_value(beta[0], sd[0], logarithmic=True),
            }
        stated = self.stated_drag_coefficient
        findings.charts += [
            charts.beta(section, bed, None if stated is None else self._at_columns(stated)),
            charts.drag(section, bed.fields),
            charts.surface(section, findings.meshes["ice"], self.survey, estimate),
            charts.flow(section, findings.meshes["ice"]),
        ]
        return findings

    def _of_flow(self, velocity: Array, drag_coefficient: Array | None) -> Findings:
        section, body = self.section, self.section.body
        (vx, vz) = velocity[: len(body.points)].T
        at_rows = np.full((len(self._row_x), 2), np.nan)
        at_rows[~np.isnan(self._row_x)] = velocity[len(body.points) :]
        table = self.survey.readings.table.columns() if self.survey else {"x": section.x}
        table |= {
            "predicted_vx": at_rows[:, 0],
            "predicted_vz": at_rows[:, 1],
            "predicted_speed": np.abs(at_rows[:, 0]),
        }
        base_vx = vx[section.vertex_grid[:, 0]]
        on_bed = {"sliding_speed": base_vx * self._stretch, "afloat": section.afloat.astype(float)}
        if drag_coefficient is not None:
            on_bed["drag_coefficient"] = self._at_columns(drag_coefficient) * ~section.afloat
            on_bed["basal_drag"] = self._drag(on_bed["drag_coefficient"], base_vx)
        meshes = {
            "ice": MeshFields(body.points, body.cells, {"vx": vx, "vz": vz}),
            "bed": MeshFields(section.base_points, section.bed.cells, on_bed),
        }
        return Findings({"predicted.csv": table}, meshes, [])

    @property
    def _stretch(self) -> Array:
        """Length along the bed, for each metre of x."""
        return np.hypot(1, self.section.base_slope[::2])

    def _drag(self, coefficient: Array, base_vx: Array) -> Array:
        """In kPa."""
        return coefficient * base_vx * self._stretch / 1000

    def _at_columns(self, values: Array) -> Array:
        """From bed nodes, or from one value, to every column, both periodic ends included."""
        bed = self.section.bed
        return np.broadcast_to(values, (*values.shape[:-1], bed.size))[..., bed.node_of_vertex]
