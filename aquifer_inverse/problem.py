"""From an aquifer case file to the problem that it describes."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aquifer_inverse.case.consistency import check_quantities
from aquifer_inverse.case.equation import Equation
from aquifer_inverse.case.geometry import build_domain
from aquifer_inverse.case.locations import Locations
from aquifer_inverse.case.outputs import all_outputs, describe_outputs
from aquifer_inverse.case.parameters import MeshPlaces, Parameters, with_one_each
from aquifer_inverse.case.predictions import further_sensors
from aquifer_inverse.case.readings import QUANTITIES
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.case.site import build_site, radial_elements, take_weather, with_level
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.case.wells import wells_of
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stresses import changes
from aquifer_inverse.model.sublayers import fitted_to
from aquifer_inverse.report.output import Reporter
from aquifer_inverse.report.suspects import suspects
from geobayes import FilterSettings, Gaussian, Groups, InputError, Layout, Model, Posterior
from geobayes.arrays import Array, Indices
from geobayes.case.maps import frame_of
from geobayes.case.outputs import Outputs
from geobayes.case.priors import PriorPlan
from geobayes.case.readings import Readings
from geobayes.case.schema import load_case
from geobayes.cli import memory
from geobayes.cli.application import Inversion, Problem, Purpose
from geobayes.errors import blaming
from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate
from geobayes.report.implied import Implied
from geobayes.report.output import RunOutput

# A mesh up to this size is measured against one with four times its cells. With steps in time,
# which are halved too, the second size holds.
MAX_DOUBLED_UNKNOWNS, MAX_STEPPED_UNKNOWNS = 30_000, 600


class AquiferProblem(Problem):
    case: AquiferCase

    def __init__(
        self, path: Path, overrides: Sequence[str] = (), purpose: Purpose = "check"
    ) -> None:
        self.case = case = load_case(AquiferCase, path, overrides)
        with blaming(path):
            self.frame = frame = frame_of(case, case.domain)
            sites = Locations.read(case.sites, frame, bool(case.layer))
            self._wells = wells = wells_of(case, sites)
        sites = sites.with_wells(wells)
        self.survey = survey = Survey.of_readings(case, sites, wells)
        self.notes = survey.readings.notes(case.observations.sigma) + survey.notes
        keys = case.domain
        self.unbounded = keys.outline is None and keys.mesh is None
        self.has_default_mesh = not (keys.mesh or keys.cell_size or keys.degree) and keys.refine
        with blaming(path):
            check_quantities(case)
            self._check_unbounded()
            self._further, self.predictions = further_sensors(case, sites, survey.rows.places[0])
            self._sensors = Sensors.join([survey.rows, *self._further])
            self._fields, self._weather = take_weather(case, frame, self._sensors.time.max())
            self._equation = Equation()
            self.build_mesh()
            self.verbs = self._verbs(purpose)
            for sensors in self._further:
                sensors.check(self.site)
        survey.rows.check(self.site)
        if "invert" in self.verbs:
            survey.readings.stated_noise(case.observations)  # refuses bad sigmas before any solve
            self._check_signs()

    @property
    def readings(self) -> Readings:
        return self.survey.readings

    def map_points(self) -> Array:
        return self.site.elements.mesh.points

    def build_mesh(self) -> None:
        case, frame = self._fields, self.frame
        domain, elements, notes = build_domain(
            case, self._wells, self._sensors, frame, self.fineness
        )
        places = MeshPlaces.of(domain, elements, self.unbounded, frame)
        parameters = Parameters.of(case, domain, places)
        site = build_site(case, domain, elements, places, parameters, self._wells, self._weather)
        self.uncertainty = with_one_each(parameters.uncertainty, case, site)
        levelled = with_level(site, case, "head" in self.readings.quantity, self.unbounded)
        if levelled is not site and "head" in self.readings.table:
            notes = [*notes, "Nothing sets the level of the heads, so they start at 0."]
        self.notes, self._zone_names = (
            list(dict.fromkeys([*self.notes, *notes])),
            parameters.zone_names,
        )
        self._true_site = dataclasses.replace(levelled, fineness=self.fineness)
        self.process_noise = self._process_noise(places)
        self._take(self._equation)

    def take_as_first_released(self) -> None:
        super().take_as_first_released()
        self._true_site = dataclasses.replace(self._true_site, water_table=False)
        self._take(Equation())

    @property
    def may_be_outgrown(self) -> bool:
        return self.site.is_linear and not self._true_site.is_linear

    def is_outgrown(self, layout: Layout, parameters: Array, groups: Groups) -> bool:
        readings = self.readings
        sds = readings.sigmas(self.case.observations, readings.rows, readings.quantity)
        sds = sds[np.isfinite(sds) & (readings.quantity != "flow")]
        noise, fit = float(np.median(sds)) if len(sds) else np.inf, (layout, parameters)
        self._take(
            self._equation.judged(
                self._true_site, self._detailed, self._sensors, fit, noise, groups
            )
        )
        return not self.may_be_outgrown

    def _look_at_rest(self, groups: Groups) -> None:
        if self.may_be_outgrown or not self._true_site.has_water_table:
            seen = self._equation.seen_at_rest(
                self._true_site, self._detailed, self._sensors, groups
            )
            if seen is not self._equation:
                self._take(seen)

    def _take(self, equation: Equation) -> None:
        self._equation, self.site = equation, equation.applied_to(self._true_site, self._detailed)
        verb = "lower" if self.case.domain.cell_size else "set"
        self.mesh_advice = f"For a finer mesh, {verb} domain.cell_size."
        if not (self.site.is_linear or self.site.steady or self.has_default_mesh):
            self.mesh_advice += " The steps in time count too; only a default mesh refines those."

    def _detailed(self, site: Site) -> Site:
        plans = [*self.uncertainty.inferred, *self.uncertainty.left_to_error]
        site = fitted_to(site, self._sensors, [plan.name for plan in plans])
        is_uniform = all(plan.spread.is_single for plan in plans) and not self.process_noise
        if not (self.unbounded and is_uniform and self.has_all_outputs):
            return site
        return dataclasses.replace(site, radial=radial_elements(site, self._fields, self._sensors))

    def yardstick_ratios(self) -> Sequence[float]:
        most = MAX_DOUBLED_UNKNOWNS if self.site.is_linear else MAX_STEPPED_UNKNOWNS
        return [2.0] if self._unknowns <= most else [0.5, 2.0]

    @property
    def _unknowns(self) -> int:
        site = self.site
        return (site.radial or site.elements).size * sum(
            len(cuts) - 1 for cuts in site.sublayers or ()
        )

    def _check_unbounded(self) -> None:
        case = self.case
        has_outlet = case.given("leakage_resistance") or case.boundary
        if self.unbounded and case.aquifer.steady and not has_outlet:
            raise InputError(
                "aquifer.steady: an unbounded aquifer has no outlet, and so no steady state. "
                "Give it leakage_resistance, a fixed head or a river."
            )

    def _verbs(self, purpose: Purpose) -> list[Purpose]:
        if purpose == "invert" and not self.uncertainty.inferred:
            raise InputError(
                "prior is missing: nothing is to be inferred. Add [prior.conductivity]."
            )
        if purpose != "check":
            return [purpose]
        return (
            ["forward", "invert"]
            if self.uncertainty.inferred and len(self.survey.readings.values)
            else ["forward"]
        )

    def _check_signs(self) -> None:
        """Drawdown written as a change of head would be fitted, and by an absurd conductivity."""
        readings, keys = self.survey.readings, self.case.observations
        white = (readings.values / readings.stated_noise(keys).sd)[readings.quantity == "drawdown"]
        extracts = all(
            (np.cumsum(changes(w.rate)[1]) >= 0).all() and not (w.before_start or w.slug)
            for w in self.site.wells
        )
        if extracts and len(white) and np.median(white) < -3:
            raise InputError(
                f"{readings.table.path}: drawdown is mostly negative, though the wells only "
                "extract. Drawdown is the fall of the head: change its sign, or that of the "
                "wells' rates."
            )

    def _process_noise(self, places: MeshPlaces) -> PriorPlan | None:
        keys, mesh = self.case.inference, self._true_site.elements.mesh
        if keys.process_noise is None or keys.method in ("laplace", "mcmc"):
            return None
        if keys.method != "gmkf" or keys.restart or self.case.aquifer.steady:
            raise InputError(
                'inference.process_noise: needs a transient case, method = "gmkf" and no restart.'
            )
        key = "inference.process_noise"
        return PriorPlan.of(
            "noise", key, keys.process_noise, np.zeros(mesh.size), mesh, places.vertices, np.inf
        )

    def forward_sizes(self) -> dict[str, int]:
        elements = self.site.elements
        sizes = {
            "vertices": elements.mesh.size,
            "element_degree": elements.degree,
            "head_unknowns": self._unknowns,
        }
        return sizes | self.survey.readings.sizes()

    def memory(self) -> float:
        # Fitted to the filter on 1e6 nodes.
        unknowns = self._unknowns
        runs = 1 + len(self.site.tests)
        sheets = unknowns / (self.site.radial or self.site.elements).size  # their factor fills in
        solves = unknowns * (1500 * sheets**0.7 + 300 * runs)
        if "invert" not in self.verbs:
            return solves
        case = self.case
        # Whatever the method, errors are learnt at a MAP.
        finds_map = case.inference.method == "laplace" or case.model_error.counts_any_default
        derivatives = 4000 * unknowns * runs * finds_map
        sizes, mesh = self.sizes(), self.site.elements.mesh
        of_method = memory.of_method(case.inference, sizes, unknowns * runs)
        if self.site.steady and memory.is_sparse(case.inference, sizes):
            of_method = memory.of_optimality(
                unknowns + sizes["parameters"] + mesh.size, mesh, sizes
            )
        return 2 * solves + derivatives + of_method

    def simulation(self, groups: Groups) -> Callable[[], RunOutput]:
        nothing = Layout([], groups.comm)
        self._look_at_rest(groups)
        if self.may_be_outgrown and self.fineness == 1:
            self.is_outgrown(nothing, np.empty(0), groups)
        sensors = Sensors.join(
            [self.survey.both_at_every_row, *self._further[: len(self.case.prediction)]]
        )
        return self._reporter(AquiferModel(self.site, sensors, nothing)).of_forward_run

    def _reporter(self, model: AquiferModel) -> Reporter:
        wanted = dict(zip(self.predictions.units, self._further, strict=False))
        return Reporter(model, self.survey, self.predictions, wanted, self.unbounded)

    def at_sensors(self, groups: Groups) -> Array:
        sensors = self.survey.at_cells(*self._gauged)
        model = AquiferModel(self.site, sensors, Layout([], groups.comm))
        return groups.attempt(lambda: model.predict(np.empty(0)))

    @property
    def _gauged(self) -> tuple[Indices, NDArray[np.str_]]:
        """The rows and the quantities of the table's cells by which a mesh is judged."""
        survey, is_head = self.survey, self.survey.rows.river < 0
        names = [name for name in QUANTITIES if name in survey.readings.table]
        is_pumped = any(w.slug or np.any(changes(w.rate)[1][w.before_start :]) for w in self._wells)
        names = (names or ["drawdown" if is_pumped else "head"]) if is_head.any() else ["flow"]
        rows = survey.placed[is_head] if is_head.any() else survey.placed
        return np.tile(rows, len(names)), np.repeat(names, len(rows))

    def gauge(self, output: RunOutput) -> tuple[Array, Array, float]:
        survey, table = self.survey, output.tables["predicted.csv"]
        rows, quantity = self._gauged
        names = list(dict.fromkeys(quantity.tolist()))
        values = np.concatenate(
            [np.take(table[f"predicted_{n}"], rows[quantity == n]) for n in names]
        )
        signal = rms(values if "flow" in names else np.take(table["predicted_drawdown"], rows))
        if "head" in names:  # what drives the flow shows over the whole domain
            fields = output.meshes["aquifer"].fields
            signal = max(
                signal,
                float(np.std(values[quantity == "head"])),
                float(fields["initial_head"].std()),
            )
        return values, survey.readings.sigmas(self.case.observations, rows, quantity), signal

    def model(self, layout: Layout, typical: Array) -> Model:
        return AquiferModel(self.site, self._outputs()[1], layout, typical=typical)

    def _outputs(self) -> tuple[Outputs, Sensors]:
        return all_outputs(self.survey, self._further, self.site.steady, self.has_all_outputs)

    def inversion(self, groups: Groups) -> Inversion:
        self._look_at_rest(groups)
        case, readings = self.case, self.readings
        priors, (outputs, sensors) = self.uncertainty.build(groups.comm), self._outputs()
        prior = priors.inferred
        model = AquiferModel(self.site, self.survey.sensors, prior.layout, typical=prior.mean)

        def of_outputs(law: Gaussian) -> Model:
            if law is not prior:
                return self.model(law.layout, law.mean)
            return model if len(sensors.time) == model.data_size else model.observing(sensors)

        models = priors.models(of_outputs)
        points = outputs.points(*describe_outputs(self.site, sensors))
        unknowns = self.unknowns(outputs, points, groups.comm)
        settings = FilterSettings(restart=bool(case.inference.restart) or self.site.steady)
        if self.process_noise:
            noise = model.state_noise(self.process_noise.build(groups.comm))
            # The noise enters once in a window, so windows are kept short.
            settings = dataclasses.replace(settings, process_noise=noise, windows=50)
            # It states the model's error, which a fit without it would take for an unstated one.
            unknowns = dataclasses.replace(unknowns, discrepancy=False)

        def linear_model() -> Model:
            linear = dataclasses.replace(self._equation, is_linear=True)
            site = linear.applied_to(self._true_site, self._detailed)
            return AquiferModel(site, self.survey.sensors, prior.layout)

        def describe(estimate: Estimate) -> RunOutput:
            assert isinstance(models.accurate, AquiferModel)
            at_every_row = models.accurate.observing(self.survey.both_at_every_row)
            implied = Implied(estimate.joint, self.uncertainty.left_to_error, "aquifer")
            return self._reporter(at_every_row).of_inversion(
                estimate, implied, outputs, self._zone_names, case.inference.draws
            )

        return Inversion(
            Posterior(model, prior, readings.noise(case.observations), readings.values),
            models,
            outputs,
            unknowns,
            self.uncertainty,
            self.predictions,
            describe,
            suspects(case, self.site, self.unbounded),
            settings,
            simplified=None if self.site.is_linear else linear_model,
        )
