"""From an aquifer case file to the problem that it describes."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from aquifer_inverse.case.geometry import build_boundaries, build_domain
from aquifer_inverse.case.locations import Locations
from aquifer_inverse.case.parameters import MeshPlaces, Parameters, check_quantities
from aquifer_inverse.case.predictions import further_sensors
from aquifer_inverse.case.readings import QUANTITIES
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.case.wells import wells_of
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site, changes
from aquifer_inverse.report.output import Reporter
from geobayes import FilterSettings, Gaussian, Groups, InputError, Layout, Model, Posterior
from geobayes.arrays import Array
from geobayes.case.maps import frame_of
from geobayes.case.outputs import Outputs, Relative
from geobayes.case.priors import PriorPlan
from geobayes.case.readings import Readings
from geobayes.case.schema import load_case
from geobayes.cli import memory
from geobayes.cli.application import Inversion, Problem, Purpose
from geobayes.errors import blaming
from geobayes.mesh.domain import adjacency
from geobayes.model_error.points import rms
from geobayes.report.advice import Suspects
from geobayes.report.estimate import Estimate
from geobayes.report.implied import Implied
from geobayes.report.output import RunOutput

# A mesh up to this size is measured against one with four times its cells.
MAX_DOUBLED_UNKNOWNS = 30_000


class AquiferProblem(Problem):
    case: AquiferCase

    def __init__(
        self, path: Path, overrides: Sequence[str] = (), purpose: Purpose = "check"
    ) -> None:
        self.case = case = load_case(AquiferCase, path, overrides)
        with blaming(path):
            self.frame = frame = frame_of(case, case.domain)
            sites = Locations.read(case.sites, frame)
            self._wells = wells = wells_of(case, sites)
        sites = sites.with_wells(wells)
        self.survey = survey = Survey.of_readings(case, sites, wells)
        self.notes = survey.readings.notes(case.observations.sigma) + survey.notes
        keys = case.domain
        self.unbounded = keys.outline is None and keys.mesh is None
        self.has_default_mesh = not (keys.mesh or keys.cell_size or keys.degree) and keys.refine
        self.mesh_advice = (
            f"For a finer mesh, {'lower' if keys.cell_size else 'set'} domain.cell_size."
        )
        with blaming(path):
            check_quantities(case)
            self._check_unbounded()
            self._further, self.predictions = further_sensors(case, sites, survey.rows.places[0])
            self.build_mesh()
            self.verbs = self._verbs(purpose)
            for sensors in self._further:
                sensors.check(self.site)
        survey.both_at_every_row.check(self.site)
        if "invert" in self.verbs:
            survey.readings.stated_noise(case.observations)  # refuses bad sigmas before any solve
            self._check_signs()

    @property
    def readings(self) -> Readings:
        return self.survey.readings

    def map_points(self) -> Array:
        return self.site.elements.mesh.points

    def build_mesh(self) -> None:
        case, frame = self.case, self.frame
        sensors = Sensors.join([self.survey.rows, *self._further])
        domain, elements, notes = build_domain(case, self._wells, sensors, frame, self.fineness)
        places = MeshPlaces.of(domain, elements, self.unbounded, frame)
        parameters = Parameters.of(case, domain, places)
        self.uncertainty, self._zone_names = parameters.uncertainty, parameters.zone_names
        is_leaky = case.given("leakage_resistance")  # then the far field settles by itself
        self.site = Site(
            elements,
            parameters.values,
            self._wells,
            build_boundaries(case, domain, places.dofs, elements),
            case.aquifer.steady,
            domain.edges["far"] if self.unbounded and not is_leaky else np.empty((0, 2), int),
            parameters.zones,
            parameters.detail,
        )
        self.site.at_wells  # noqa: B018 - it refuses a well outside the domain
        self.notes = list(dict.fromkeys([*self.notes, *notes, *self._settle_heads()]))
        self.process_noise = self._process_noise(places)

    def yardstick_ratios(self) -> Sequence[float]:
        return [2.0] if self.site.elements.size <= MAX_DOUBLED_UNKNOWNS else [0.5, 2.0]

    def _check_unbounded(self) -> None:
        case = self.case
        if self.unbounded and case.aquifer.steady and not case.given("leakage_resistance"):
            raise InputError(
                "aquifer.steady: an unbounded aquifer has no outlet, and so no steady state. "
                "Give it leakage_resistance, or a [domain] with a fixed head or a river."
            )

    def _settle_heads(self) -> list[str]:
        """Heads need a level to stand at. Where only drawdown is read, zero will do.

        Returns:
            A note, if that matters.
        """
        site, values = self.site, dict(self.site.values)
        reads_heads = "head" in self.survey.readings.quantity
        is_driven = (
            np.any(values.get("recharge", 0))
            or self.case.prior.recharge is not None
            or any(well.before_start for well in site.wells)
            or any(b.kind == "flux" and changes(b.value)[1][0] != 0 for b in site.boundaries)
        )
        if "leakage_resistance" in values:
            if values.keys() & {"leakage_head", "initial_head"}:
                return []
            if reads_heads or is_driven or site.boundaries:
                raise InputError(
                    "aquifer.leakage_head is missing. Give the head of the layer that leaks, or "
                    "an initial_head."
                )
        elif ("initial_head" in values and not site.steady) or self._has_outlets():
            return []
        elif (
            site.steady
            or is_driven
            or reads_heads
            or any(b.kind != "flux" for b in site.boundaries)
        ):
            what = "aquifer.steady" if site.steady else 'aquifer.initial_head = "steady"'
            raise InputError(
                f"{what}: the water has no outlet, so there is no steady state. Add a boundary "
                "with a head or a river, or "
                f"leakage{'' if site.steady else '; or give initial_head a value'}."
            )
        self.site = dataclasses.replace(site, values=values | {"initial_head": 0.0})
        note = "Nothing sets the level of the heads, so they start at 0."
        return [note] if "head" in self.survey.readings.table else []

    def _has_outlets(self) -> bool:
        """Whether every connected piece of the domain has a fixed head or a river."""
        mesh = self.site.elements.mesh
        count, piece = csgraph.connected_components(
            adjacency(mesh.cells, mesh.size), directed=False
        )
        drained = {
            p for b in self.site.boundaries if b.kind != "flux" for p in piece[b.edges[:, 0]]
        }
        return len(drained) == count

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
            (np.cumsum(changes(w.rate)[1]) >= 0).all() and not w.before_start
            for w in self.site.wells
        )
        if extracts and len(white) and np.median(white) < -3:
            raise InputError(
                f"{readings.table.path}: drawdown is mostly negative, though the wells only "
                "extract. Drawdown is the fall of the head: change its sign, or that of the "
                "wells' rates."
            )

    def _process_noise(self, places: MeshPlaces) -> PriorPlan | None:
        keys, mesh = self.case.inference, self.site.elements.mesh
        if keys.process_noise is None or keys.method in ("laplace", "mcmc"):
            return None
        if keys.method != "gmkf" or keys.restart or self.site.steady:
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
            "head_unknowns": elements.size,
        }
        return sizes | self.survey.readings.sizes()

    def memory(self) -> float:
        # Fitted to the filter on 1e6 nodes.
        unknowns = self.site.elements.size
        runs = 1 + len(self.site.tests)
        solves = unknowns * (1500 + 300 * runs)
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
        model = AquiferModel(self.site, self.survey.both_at_every_row, Layout([], groups.comm))
        return Reporter(model, self.survey, self.unbounded).of_forward_run

    def gauge(self, output: RunOutput) -> tuple[Array, Array, float]:
        survey, table = self.survey, output.tables["predicted.csv"]
        drawdown = table["predicted_drawdown"]
        names = [name for name in QUANTITIES if name in survey.readings.table]
        names = names or ["drawdown" if np.nanmax(np.abs(drawdown)) else "head"]
        values = np.concatenate([np.take(table[f"predicted_{n}"], survey.placed) for n in names])
        rows, quantity = np.tile(survey.placed, len(names)), np.repeat(names, len(survey.placed))
        signal = rms(np.take(drawdown, survey.placed))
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
        survey, count = self.survey, len(self.readings.values)
        known = Sensors.join([survey.sensors, *self._further])
        is_placed = np.isin(np.arange(len(survey.readings.table)), survey.placed)
        relatives = {"head": [Relative("drawdown", -1)]}
        if not self.site.steady:
            relatives["drawdown"] = [Relative("head", -1), Relative("head", at_start=True)]
        if not self.has_all_outputs:
            is_placed, relatives = is_placed & False, {}
        outputs = Outputs.of(survey.readings, _quantities(known)[count:], is_placed, relatives)
        beside = [
            Sensors.of(
                known.places[count + number, 0],
                known.places[count + number, 1],
                0.0 if relative.at_start else known.time[count + number],
                drawdown=relative.quantity == "drawdown",
                test=known.test[count + number],
            )
            for number, relative in outputs.relatives
        ]
        blanks = survey.at_cells(outputs.blank_rows, outputs.blank_quantity)
        return outputs, Sensors.join([known, blanks, *beside])

    def inversion(self, groups: Groups) -> Inversion:
        case, readings = self.case, self.readings
        priors, (outputs, sensors) = self.uncertainty.build(groups.comm), self._outputs()
        prior = priors.inferred
        model = AquiferModel(self.site, self.survey.sensors, prior.layout, typical=prior.mean)

        def of_outputs(law: Gaussian) -> Model:
            if law is not prior:
                return self.model(law.layout, law.mean)
            return model if len(sensors.time) == model.data_size else model.observing(sensors)

        models = priors.models(of_outputs)
        quantity = _quantities(sensors)
        tests = sensors.test if len(self.site.tests) > 1 else np.full(len(quantity), "")
        sources = np.full(sensors.places.shape, np.nan)
        for test in filter(None, np.unique(tests)):
            well, *others = (well for well in self._wells if well.test in (test, None))
            if not others:
                sources[(tests == test) & sensors.is_drawdown] = well.x, well.y
        points = outputs.points(quantity, sensors.places, sensors.time, tests, sources)
        unknowns = self.unknowns(outputs, points, groups.comm)
        settings = FilterSettings(restart=bool(case.inference.restart) or self.site.steady)
        if self.process_noise:
            noise = model.state_noise(self.process_noise.build(groups.comm))
            # The noise enters once in a window, so windows are kept short.
            settings = dataclasses.replace(settings, process_noise=noise, windows=50)
            # It states the model's error, which a fit without it would take for an unstated one.
            unknowns = dataclasses.replace(unknowns, discrepancy=False)

        def describe(estimate: Estimate) -> RunOutput:
            assert isinstance(models.accurate, AquiferModel)
            at_every_row = models.accurate.observing(self.survey.both_at_every_row)
            reporter = Reporter(at_every_row, self.survey, self.unbounded)
            implied = Implied(estimate.joint, self.uncertainty.left_to_error, "aquifer")
            return reporter.of_inversion(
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
            self._suspects(),
            settings,
        )

    def _suspects(self) -> Suspects:
        case, causes = self.case, []
        if case.given("specific_yield"):
            causes.append("delayed yield")
        elif not (case.given("leakage_resistance") or case.aquifer.steady):
            causes.append("leakage (aquifer.leakage_resistance)")
        has_field = case.prior.conductivity and not case.prior.conductivity.is_single
        causes.append(
            "layers" if has_field else "a conductivity that varies (a range for its prior)"
        )
        causes.append("a boundary" if self.unbounded else "a wrong boundary")
        causes.append("a wrong rate" if self._wells else "a wrong recharge")
        sign = "Check the sign of the readings, and of the boundaries' values."
        if self._wells:
            sign = (
                "Check the sign of the wells' rate, which is positive for extraction; and that of "
                "the readings, since drawdown is positive where the head falls."
            )
        return Suspects(f"{', '.join(causes)} or a drifting sensor", sign)


def _quantities(sensors: Sensors) -> NDArray[np.str_]:
    return np.where(sensors.river >= 0, "flow", np.take(QUANTITIES, sensors.is_drawdown))
