"""What an aquifer run reports: its tables, fields and charts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aquifer_inverse.case.readings import QUANTITIES
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.parameters import cell_means, quantity_of
from aquifer_inverse.report import charts
from aquifer_inverse.report.validity import add_validity_checks
from geobayes.arrays import Array
from geobayes.case.outputs import Outputs
from geobayes.inference.prediction import predict
from geobayes.io.geo.geotiff import Layer, MapLayers
from geobayes.report.estimate import Estimate
from geobayes.report.fit import fit_columns
from geobayes.report.implied import Implied
from geobayes.report.output import MeshFields, RunOutput


class Reporter:
    """`model` reads the head and then the drawdown, at every row of the survey that has a place."""

    def __init__(self, model: AquiferModel, survey: Survey, unbounded: bool) -> None:
        self._model, self.survey, self.unbounded = model, survey, unbounded
        self.site = site = model.aquifer.site
        self._map = charts.Map(site, survey.rows.places, unbounded)

    def of_forward_run(self) -> RunOutput:
        nothing = np.empty(0)
        output = self._of_flow(nothing, self._columns(self._model.predict(nothing)))
        mesh = output.meshes["aquifer"]
        output.map = MapLayers(mesh.points, mesh.cells, {}, fields=_gridded(mesh))
        peak = np.nanmax(np.abs(output.tables["predicted.csv"]["predicted_drawdown"]))
        output.verdict.insert(
            0, ("good", f"Solved. The largest drawdown at a sensor is {peak:.4g} m.")
        )
        return output

    def of_inversion(
        self,
        estimate: Estimate,
        implied: Implied,
        outputs: Outputs,
        zones: Sequence[str],
        draws: int,
    ) -> RunOutput:
        """The model takes the parameters of `implied`."""
        law, mesh, sensors = estimate.law, self.site.elements.mesh, self.survey.sensors
        joint = implied.law
        if implied.plans:
            linearization = self._model.linearize(joint.mean)
            joint_sds, (sd,) = implied.spread(linearization.jvp)
            values = linearization.value
        else:
            values, sd = predict(self._model, law, estimate.groups, estimate.stream.child("bands"))
        columns = self._columns(values) | self._columns(sd, "_sd")
        output = self._of_flow(joint.mean, _with_fit(columns, fit_columns(outputs, estimate)))
        implied.add_to(output)
        fields, joint_means = output.meshes["aquifer"], joint.layout.whole_parts(joint.mean)
        for plan in implied.plans:
            fields.fields[f"{plan.name}_mean"] = self._at_vertices(joint_means[plan.name])
            fields.fields[f"{plan.name}_sd"] = self._at_vertices(joint_sds[plan.name])
        means = estimate.whole(law.mean)
        sds = estimate.whole(law.sd())
        singles = output.summary.setdefault("parameters", {})
        maps = []
        for name, drawn in estimate.draws(draws).items():
            mean, sd, quantity = means[name], sds[name], quantity_of(name)
            if len(mean) < mesh.size:
                labels = [quantity] if len(mean) == 1 else [f"{quantity}[{zone}]" for zone in zones]
                values_of_part = estimate.single_values(
                    name, logarithmic=name.startswith("log_"), unit=charts.unit_of(quantity)
                )
                singles.update(zip(labels, values_of_part, strict=True))
            fields.fields[f"{name}_mean"], fields.fields[f"{name}_sd"] = map(
                self._at_vertices, (mean, sd)
            )
            fields.draws[name] = drawn.mapped(self._at_vertices)
            if len(mean) > 1:
                maps.append(self._map.parameter(name, *map(self._at_vertices, (mean, sd))))
        if "log_conductivity" not in means:
            fields.fields["log_conductivity_mean"] = fields.fields["log_conductivity"]
            sd = fields.fields.get("log_conductivity_change_sd", np.zeros(mesh.size))
            fields.fields["log_conductivity_sd"] = sd
        output.charts[:0] = maps
        output.tables["posterior.csv"] = {
            "x": mesh.points[:, 0],
            "y": mesh.points[:, 1],
            "mean": fields.fields["log_conductivity_mean"],
            "sd": fields.fields["log_conductivity_sd"],
        }
        mean, sd = (fields.fields[f"log_conductivity_{name}"] for name in ("mean", "sd"))
        layers = {
            "posterior_mean.tif": Layer("ln K: ln of m/d", "", mean),
            "posterior_sd.tif": Layer("sd of ln K", "", sd),
            "conductivity.tif": Layer("conductivity", "m/d", mean, exponentiate=True),
        }
        output.map = MapLayers(mesh.points, mesh.cells, layers, self._map.view(), _gridded(fields))
        output.arrays |= {
            "data/points": sensors.places,
            "data/time": sensors.time,
            "data/quantity": self.survey.readings.quantity.astype(bytes),
        }
        return output

    def _columns(self, values: Array, suffix: str = "") -> dict[str, Array]:
        """Those of predicted.csv, from the model's outputs."""
        columns = np.full((len(QUANTITIES), len(self.survey.readings.table)), np.nan)
        columns[:, self.survey.placed] = values.reshape(-1, 2).T
        return {f"predicted_{q}{suffix}": c for q, c in zip(QUANTITIES, columns, strict=True)}

    def _of_flow(self, parameters: Array, columns: Mapping[str, Any]) -> RunOutput:
        site, survey, aquifer = self.site, self.survey, self._model.aquifer
        table = survey.readings.table.columns() | dict(columns)
        history = History.of(
            self._model, parameters, survey.rows.time.max(), pumping_only=self.unbounded
        )
        first, last = history.heads[[0, -1]][..., site.elements.vertex_dofs]
        in_cells = {
            name: aquifer.in_cells(name, parameters) for name in ("conductivity", "thickness")
        }
        fields = {
            "initial_head": first[0],
            "log_conductivity": self._from_cells(np.log(in_cells["conductivity"])),
        }
        for number, change in enumerate(last[1:], 1):
            suffix = f"_test{number}" if len(site.tests) > 1 else ""
            fields |= {f"final_head{suffix}": last[0] + change, f"final_drawdown{suffix}": -change}

        mesh = site.elements.mesh
        pictures = [
            charts.hydrographs(survey, table),
            self._map.flow(last[0] + last[1], -last[1], site.tests[0]),
        ]
        output = RunOutput(
            {"predicted.csv": table},
            {"aquifer": MeshFields(mesh.points, mesh.cells, fields)},
            pictures,
        )
        output.summary["tests"] = [test for test in site.tests if test]
        add_validity_checks(
            output,
            aquifer,
            history,
            self._model.observation.sites,
            float(np.median(in_cells["thickness"])),
            reads_heads=survey.reads_heads,
        )
        return output

    def _at_vertices(self, values: Array) -> Array:
        """From one value, or from one for each zone or vertex."""
        size = self.site.elements.mesh.size
        if values.shape[-1] in (1, size):
            return np.broadcast_to(values, (*values.shape[:-1], size)).copy()
        return self._from_cells(values[..., self.site.zones])

    def _from_cells(self, values: Array) -> Array:
        mesh = self.site.elements.mesh
        touching = cell_means(mesh.cells, mesh.size)
        return (values @ touching) / touching.sum(axis=0)


def _gridded(mesh: MeshFields) -> dict[str, Layer]:
    """Each field of result.h5, by its name there."""
    drawn = {f"{name}_mean": f"aquifer/{name}_draws" for name in mesh.draws}
    return {
        name: Layer(
            name.replace("_", " "),
            "m" * bool(re.search("head|drawdown", name)),
            values,
            draws=drawn.get(name, ""),
        )
        for name, values in mesh.fields.items()
        if values.ndim == 1
    }


def _with_fit(columns: dict[str, Array], fit: dict[str, Any]) -> dict[str, Any]:
    """The best estimates replace the model's. A head that is not read follows the drawdown."""
    if "predicted_head" in fit:
        return columns | fit
    head = columns["predicted_head"] + columns["predicted_drawdown"] - fit["predicted_drawdown"]
    at_rest = np.maximum(
        columns["predicted_head_sd"] ** 2 - columns["predicted_drawdown_sd"] ** 2, 0
    )
    sd = np.sqrt(at_rest + fit["predicted_drawdown_sd"] ** 2)
    return columns | fit | {"predicted_head": head, "predicted_head_sd": sd}
