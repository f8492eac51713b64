"""What an aquifer run reports: its tables, fields and charts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.dry_wells import WellLevels, well_levels
from aquifer_inverse.model.parameters import ONE_EACH, Meaning, cell_means
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.report import charts, drying
from aquifer_inverse.report.hydrographs import reading_charts
from aquifer_inverse.report.single_values import single_values
from aquifer_inverse.report.validity import add_validity_checks
from geobayes.arrays import Array
from geobayes.case.outputs import Outputs
from geobayes.case.predictions import Predictions
from geobayes.inference.prediction import predict
from geobayes.io.geo.geotiff import Layer, MapLayers
from geobayes.report.estimate import Estimate
from geobayes.report.fit import fit_columns
from geobayes.report.implied import Implied
from geobayes.report.output import MeshFields, RunOutput
from geobayes.report.predictions import add_values


class Reporter:
    """`model` reads `survey.both_at_every_row`; and in a forward run, then the predictions.

    `wanted` has the sensors of each prediction.
    """

    def __init__(
        self,
        model: AquiferModel,
        survey: Survey,
        predictions: Predictions,
        wanted: Mapping[str, Sensors],
        unbounded: bool,
    ) -> None:
        self._model, self.survey, self.unbounded = model, survey, unbounded
        self._predictions, self._wanted = predictions, wanted
        self._sensors = Sensors.join([survey.rows, *wanted.values()])
        self.site = site = model.aquifer.site
        self._map = charts.Map(site, survey.rows.places[survey.rows.river < 0], unbounded)

    def of_forward_run(self) -> RunOutput:
        nothing = np.empty(0)
        model = self._recorded(nothing)
        values, predicted = np.split(model.predict(nothing), [2 * len(self.survey.placed)])
        output, _ = self._of_flow(model, nothing, self._columns(values))
        add_values(output, self._predictions, {"p50": predicted})
        mesh = output.meshes["aquifer"]
        output.map = MapLayers(mesh.points, mesh.cells, {}, fields=_gridded(mesh))
        peak = np.abs(np.nan_to_num(output.tables["predicted.csv"]["predicted_drawdown"])).max()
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

        def spread(model: AquiferModel) -> tuple[Array, Array]:
            if not implied.plans:
                return predict(model, law, estimate.groups, estimate.stream.child("bands"))
            linearization = model.linearize(joint.mean)
            return linearization.value, joint.spread(linearization.jvp)[0]

        values, sd = spread(self._model)
        columns = self._columns(values) | self._columns(sd, "_sd")
        columns = _with_fit(columns, fit_columns(outputs, estimate))
        point = joint.mean
        output, levels = self._of_flow(self._recorded(point), point, columns)
        drying.add_risks(output, levels, lambda sensors: spread(self._model.observing(sensors))[1])
        implied.add_to(output)
        fields, joint_means = output.meshes["aquifer"], joint.layout.whole_parts(joint.mean)
        joint_sds = implied.spread()[0] if implied.plans else {}
        for name in (p.name for p in implied.plans if Meaning.of(p.name).quantity not in ONE_EACH):
            fields.fields[f"{name}_mean"] = self._at_vertices(joint_means[name])
            fields.fields[f"{name}_sd"] = self._at_vertices(joint_sds[name])
        means, sds = estimate.whole(law.mean), estimate.whole(law.sd())
        output.summary.setdefault("parameters", {}).update(
            single_values(estimate, self.site, zones)
        )
        maps = []
        for name, drawn in estimate.draws(draws).items():
            if Meaning.of(name).quantity in ONE_EACH:
                continue
            mean, sd = self._at_vertices(means[name]), self._at_vertices(sds[name])
            fields.fields[f"{name}_mean"], fields.fields[f"{name}_sd"] = mean, sd
            fields.draws[name] = drawn.mapped(self._at_vertices)
            if len(means[name]) > 1:
                maps.append(self._map.parameter(name, mean, sd))
        if (first := f"log_conductivity[{self.site.layer_names[0]}]") in means:
            for figure in ("mean", "sd"):
                fields.fields[f"log_conductivity_{figure}"] = fields.fields[f"{first}_{figure}"]
        elif "log_conductivity" not in means:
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
        survey, is_flow = self.survey, self.survey.rows.river >= 0
        columns = {}
        for names, own in ((("head", "drawdown"), ~is_flow), (("flow", "depletion"), is_flow)):
            for name, column in zip(names, values.reshape(-1, 2).T, strict=True):
                if own is not is_flow or is_flow.any():
                    cells = columns[f"predicted_{name}{suffix}"] = np.full(
                        len(survey.readings.table), np.nan
                    )
                    cells[survey.placed[own]] = column[own]
        return columns

    def _recorded(self, parameters: Array) -> AquiferModel:
        return self._model.recorded(parameters, self._sensors.time, self.survey.rows.time.max())

    def _of_flow(
        self, model: AquiferModel, parameters: Array, columns: Mapping[str, Any]
    ) -> tuple[RunOutput, list[WellLevels]]:
        site, survey = self.site, self.survey
        table = survey.readings.table.columns() | dict(columns)
        history = History.of(model, parameters, survey.rows.time.max(), pumping_only=self.unbounded)
        fields = {}
        for layer, name in enumerate(site.layer_names):
            own, on_map = f"[{name}]" * (layer > 0), model.aquifer.stack.on_map((layer, layer + 1))
            first, last = (heads @ on_map.T for heads in history.heads[[0, -1]])
            conductivity = model.aquifer.in_cells("conductivity", parameters, layer)
            fields[f"initial_head{own}"] = first[0]
            fields[f"log_conductivity{own}"] = self._from_cells(np.log(conductivity))
            for number, change in enumerate(last[1:], 1):
                suffix = f"_test{number}" * (len(site.tests) > 1) + own
                fields |= {
                    f"final_head{suffix}": last[0] + change,
                    f"final_drawdown{suffix}": -change,
                }

        def model_at(sensors: Sensors) -> Array:
            return model.observing(sensors).predict(parameters)

        mesh, suffix = site.elements.mesh, "_test1" * (len(site.tests) > 1)
        final = fields[f"final_head{suffix}"], fields[f"final_drawdown{suffix}"]
        pictures = reading_charts(survey, table, model_at, self._predictions.start, site.wells)
        output = RunOutput(
            {"predicted.csv": table},
            {"aquifer": MeshFields(mesh.points, mesh.cells, fields)},
            [*pictures, self._map.flow(*final, site.tests[0])],
        )
        output.summary["tests"] = [test for test in site.tests if test]
        output.summary["water_table"] = "true" if site.has_water_table else "linear"
        levels = well_levels(model, parameters, float(self._sensors.time.max()))
        drying.add_dry_wells(output, levels, self._wanted, self._predictions.start, site.steady)
        add_validity_checks(
            output, model, parameters, history, self._sensors, reads_heads=survey.reads_heads
        )
        return output, levels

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
    if "predicted_head" in fit or "predicted_drawdown" not in fit:
        return columns | fit
    head = columns["predicted_head"] + columns["predicted_drawdown"] - fit["predicted_drawdown"]
    at_rest = np.maximum(
        columns["predicted_head_sd"] ** 2 - columns["predicted_drawdown_sd"] ** 2, 0
    )
    sd = np.sqrt(at_rest + fit["predicted_drawdown_sd"] ** 2)
    return columns | fit | {"predicted_head": head, "predicted_head_sd": sd}
