"""From an ice case file to the problem that it describes."""

import copy
import dataclasses
import functools
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from mpi4py import MPI

from geobayes import Groups, InputError, Layout, Model, Posterior
from geobayes.arrays import Array, Mask
from geobayes.case.fields import evaluate
from geobayes.case.maps import frame_of
from geobayes.case.outputs import Outputs
from geobayes.case.readings import Readings
from geobayes.case.schema import load_case
from geobayes.case.uncertainty import Quantity
from geobayes.cli import memory
from geobayes.cli.application import Inversion, Problem, Purpose
from geobayes.errors import blaming
from geobayes.model_error.points import rms
from geobayes.report.advice import Suspects
from geobayes.report.estimate import Estimate
from geobayes.report.implied import Implied
from geobayes.report.output import RunOutput
from geobayes.report.predictions import add_values
from icesheet_inverse.case.first_guess import guess_beta
from icesheet_inverse.case.geometry import build_ice, places_in
from icesheet_inverse.case.laws import (
    effective_pressure_of,
    rate_factor_of,
    require_grip,
    sliding_law_of,
)
from icesheet_inverse.case.notes import (
    on_default_pressure,
    on_floating_ice,
    on_guessed_beta,
    on_guessed_thickness,
)
from icesheet_inverse.case.observed_flow import ObservedFlow
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.outlined_ice import detailed, outlined_ice
from icesheet_inverse.case.outputs import outputs_of
from icesheet_inverse.case.parameters import beta_of, uncertainty_of
from icesheet_inverse.case.predictions import further_sensors
from icesheet_inverse.case.radar import with_radar
from icesheet_inverse.case.radar_prior import RadarPrior
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.case.surveying import is_averaged, survey_of
from icesheet_inverse.flows import Flows, coarse_ice
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import Speed
from icesheet_inverse.model.flow import LOG_RATE_CHANGE, IceFlow
from icesheet_inverse.model.moving_bed import BED_CHANGE
from icesheet_inverse.model.sensors import QUANTITIES, Sensors
from icesheet_inverse.model.thickness import thickened
from icesheet_inverse.physics import (
    FlowLaw,
    SlidingLaw,
    glen_flow,
    linear_sliding,
    needs_pressure,
)
from icesheet_inverse.report.forward import forward_run
from icesheet_inverse.report.implied import implied_bed
from icesheet_inverse.report.output import Reporter
from icesheet_inverse.verbs import verbs_of


class IceProblem(Problem):
    case: IceCase
    ice: IceBody
    outline: Outline | None
    survey: Survey | None

    def __init__(
        self,
        path: Path,
        overrides: Sequence[str] = (),
        purpose: Purpose = "check",
        *,
        sliding_law: SlidingLaw = linear_sliding,
        flow_law: FlowLaw = glen_flow,
    ) -> None:
        self.sliding_law, self.flow_law = sliding_law, flow_law
        if (sliding_law, flow_law) != (linear_sliding, glen_flow):
            self.code = {
                "laws": pickle.dumps((sliding_law, flow_law), protocol=0).decode("latin-1")
            }
        self.case = case = load_case(IceCase, path, overrides)
        if sliding_law is linear_sliding:
            self.sliding_law = sliding_law_of(case.sliding)
        elif case.sliding.law not in ("linear", "none"):
            raise InputError(f"{path}: sliding.law: this script has its own law. Remove the key.")
        self.notes = []
        with blaming(path):
            self.frame = frame = frame_of(case, case.geometry)
        self._path, self.frozen = path, case.sliding.law == "none"
        self.has_default_mesh = not {"cells", "cell_size"} & case.geometry.model_fields_set
        self.outline, self.survey, self.verbs = None, None, []
        self._flow: ObservedFlow | None = None
        if case.geometry.outline is not None:
            with blaming(path):
                self.outline = Outline.of(case, frame)
                self._flow = ObservedFlow.of(case.observations, self.outline, frame)
                if case.flow != "stokes" and case.geometry.cell_size is None:
                    self.outline = detailed(self.outline, case, self._flow, frame)
            self.notes += self.outline.notes
        self.notes += self._build_ice()
        ice = self.ice
        self.places = ice.footprint.points[ice.covered]  # where `forward` predicts, with no survey
        self.finer_ratio = 2.0 if ice.footprint.dimension == 1 else 1.5
        with blaming(path):
            self.further, self.predictions = further_sensors(case, ice, frame, self._flow)
            self._check_map()
        self.survey = self._survey()
        if self.survey and is_averaged(case, self.survey):  # 0.1.0 had other readings
            self.code = {**self.code, "averaging of pixels": "blocks"}
        with blaming(path):
            self.notes += self._set_observed_ends()
            self.verbs = verbs_of(case, purpose, ice, self.survey, self.drag_coefficient)
            is_stated = "forward" in self.verbs and not self.frozen
            drag = self.drag_coefficient if is_stated else None
            require_grip(case.sliding, ice, drag, self.effective_pressure)
            self._set_uncertainty()
        if self.survey and case.observations and "invert" in self.verbs:
            self.survey.readings.stated_noise(case.observations)  # refuses bad sigmas at once
        if self.outline and self.has_serial_search:  # that mesh is as fine as the readings are
            self.has_default_mesh = False
        self._take_notes()

    @property
    def readings(self) -> Readings:
        assert self.survey is not None
        return self.survey.readings

    def _build_ice(self) -> list[str]:
        """The ice of its `fineness`, and its fields. Returns any notes on its sides."""
        case, frame = self.case, self.frame
        notes: list[str] = []
        if self.outline and self._flow:
            with blaming(self._path):
                self.ice, notes = outlined_ice(case, self.outline, self._flow, frame, self.fineness)
            size = self.outline.cell_size / self.fineness
            self.mesh_advice = f"For a finer mesh, lower geometry.cell_size from {size:.0f} m."
        else:
            self.ice = build_ice(case, self._path, frame, self.fineness)
            cells = [len(np.unique(axis)) - 1 for axis in self.ice.footprint.points.T]
            self.mesh_advice = (
                f"For a finer mesh, raise geometry.cells from {[*cells, self.ice.layers]}."
            )
        ice = self.ice
        self._on_bed, self._in_ice = on_bed, in_ice = [
            places_in(ice, points, frame, self.outline)
            for points in (ice.base_points[ice.footprint.node_columns], ice.body.node_points)
        ]
        with blaming(self._path):
            self.rate_factor = rate_factor_of(case.ice, in_ice)
            self.effective_pressure = effective_pressure_of(case.sliding, on_bed, ice)
            self.drag_coefficient = self._drag_coefficient(beta_of(ice, on_bed))
        coarse = coarse_ice(ice, self._coarser) if case.flow == "corrected" else None
        keywords = {
            "glen_n": case.ice.glen_n,
            "rate_factor": self.rate_factor,
            "sliding_law": self.sliding_law,
            "effective_pressure": self.effective_pressure,
            "flow_law": self.flow_law,
            "frozen": self.frozen,
        }
        self.flows = Flows(case.flow, ice, coarse, keywords)
        return notes

    def _coarser(self, ratio: float) -> IceBody:
        """The ice with `ratio` times its own cells along each axis."""
        if not (self.outline and self._flow):
            return build_ice(self.case, self._path, self.frame, self.fineness * ratio)
        fineness = self.fineness * ratio
        # An outline that was drawn for small cells would keep them along its edge.
        outline = self.outline.drawn_for(self.outline.cell_size / fineness)
        outline = dataclasses.replace(outline, cell_size=self.outline.cell_size)
        return outlined_ice(self.case, outline, self._flow, self.frame, fineness)[0]

    @property
    def _guesses_beta(self) -> bool:
        return "invert" in self.verbs and self.case.prior.beta is None

    @property
    def _guesses_thickness(self) -> bool:
        prior, keys = self.case.prior.thickness, self.case.observations
        is_open = prior and prior.median is None and not prior.is_single
        return bool("invert" in self.verbs and is_open and keys and keys.thickness)

    def _set_uncertainty(self, left_out: Mask | None = None) -> None:
        case, ice, guess, radar = self.case, self.ice, None, None
        count = len(self.readings.values) if self.survey else 0
        used = np.ones(count, bool) if left_out is None else ~left_out
        if self.survey and case.prior.thickness and self._guesses_thickness:
            radar = RadarPrior.of(ice, self.survey, used, case.prior.thickness)
        if self.survey and self._guesses_beta:
            pressure = self.effective_pressure
            guess = guess_beta(
                thickened(ice, radar.mean) if radar else ice,
                self.survey,
                used,
                self.sliding_law,
                ice.effective_pressure[ice.footprint.node_columns]
                if pressure is None
                else pressure,
                self.flow_law,
                (float(np.log(self.rate_factor).mean()), case.ice.glen_n),
            )
        self.uncertainty = uncertainty_of(
            case, ice, self._on_bed, self._in_ice, self.rate_factor, guess, radar
        )

    def blind_to(self, left_out: Mask) -> Self | None:
        if not (self._guesses_beta or self._guesses_thickness):
            return None
        other = copy.copy(self)
        other._set_uncertainty(left_out)
        if self.is_uniform:
            other.uncertainty = other.uncertainty.uniform()
        return other

    def take_as_first_released(self) -> None:
        super().take_as_first_released()
        self.survey = self._survey()

    def map_points(self) -> Array:
        if self.ice.track:
            return self.ice.track.at(self.ice.footprint.points[:, 0])
        if self.ice.footprint.dimension == 1:
            raise InputError("output.grid: the flowline has no place on a map. Remove the key.")
        return self.ice.footprint.points

    def build_mesh(self) -> None:
        self._build_ice()
        self.has_default_mesh &= self.flows.may_refine
        self._set_observed_ends()
        with blaming(self._path):
            self._set_uncertainty()
        if "invert" in self.verbs:
            has_ice = self._reaches(self._outputs()[1])
            self.reaches = None if has_ice.all() else has_ice

    def yardstick_ratios(self) -> Sequence[float]:
        return [self.finer_ratio if self.flows.is_small else 1 / self.finer_ratio]

    def _check_map(self) -> None:
        ice = self.ice
        if ice.track:
            self.notes += self.frame.check({"geometry.flowline": ice.track.vertices})
            first, last = ice.footprint.bounds[:, 0]
            self.notes.append(
                f"x is the distance along the flowline, which is {ice.track.x[-1]:.0f} m long. "
                f"It has ice from {first:.0f} to {last:.0f} m."
            )
        elif ice.footprint.dimension == 2:
            self.notes += self.frame.check({"geometry": ice.footprint.bounds})

    def _survey(self) -> Survey | None:
        survey = survey_of(
            self.case,
            self._path,
            self.ice,
            self.outline,
            self.frame,
            drops_rock=self.has_all_outputs,
        )
        if survey and self.case.observations and (radar := self.case.observations.thickness):
            return with_radar(survey, radar, self.ice, self.outline, self.frame)
        return survey

    def _set_observed_ends(self) -> list[str]:
        """Returns a note on each."""
        ice, notes = self.ice, []
        for name, end in self.case.ends:
            if getattr(end, "speed", None) == "observed":
                (column,) = ice.footprint.side(name)
                x, reach = ice.footprint.points[column, 0], ice.thickness[column]
                if self.survey is None or (speed := self.survey.speed_at(x, reach)) is None:
                    raise InputError(
                        f"ends.{name}.speed: no velocity is read within a thickness of that end. "
                        "Give a number."
                    )
                ice.ends[name] = Speed(speed)
                notes.append(f"The {name} end moves at the observed {speed:.4g} m/a.")
        return notes

    def _drag_coefficient(self, beta: Quantity) -> Array | None:
        """exp(beta), as [sliding] states it."""
        keys = self.case.sliding
        if keys.beta is not None:
            return np.exp(beta.values("sliding.beta", keys.beta))
        if keys.drag_coefficient is not None:
            return evaluate(keys.drag_coefficient, "sliding.drag_coefficient", beta.places, low=0)
        is_idle = self.frozen or self.ice.is_all_afloat
        return np.zeros(self.ice.bed.size) if is_idle else None

    def _take_notes(self) -> None:
        self.notes += on_floating_ice(self.ice)
        if needs_pressure(self.sliding_law) and self.effective_pressure is None:
            self.notes.append(on_default_pressure(self.ice))
        if self._guesses_beta and not self.uncertainty.inferred[0].spread.is_single:
            self.notes.append(on_guessed_beta(self.uncertainty.inferred[0]))
        if self._guesses_thickness:
            self.notes.append(on_guessed_thickness(self.uncertainty.inferred[-1]))
        if self.survey and self.case.observations:
            self.notes += self.survey.readings.notes(self.case.observations.one_sigma)
            self.notes += self.survey.notes

    def forward_sizes(self) -> dict[str, int]:
        sizes = self.flows.sizes()
        if self.survey:
            sizes |= self.survey.readings.sizes()
            sizes["dropped_readings"] += self.survey.off_the_ice
        return sizes

    def memory(self) -> float:
        if "invert" not in self.verbs:
            return self.flows.forward_memory()
        errors = self.uncertainty.left_to_error
        return self.flows.inversion_memory(self.case.inference, self.sizes(), errors)

    @property
    def has_serial_search(self) -> bool:
        is_plain = "invert" in self.verbs and not self.case.model_error.stated
        is_plane = self.case.flow != "stokes" and self.ice.bed.dimension == 2
        return is_plain and is_plane and memory.is_sparse(self.case.inference, self.sizes())

    def glacier(self, comm: MPI.Intracomm) -> IceFlow:
        return self.flows.accurate(comm)

    def simulation(self, groups: Groups) -> Callable[[], RunOutput]:
        assert self.drag_coefficient is not None
        glacier = self.glacier(groups.comm)
        places = self.survey.places if self.survey else self.places
        if self.fineness != 1:  # on another mesh, a margin moves a little
            has_ice = ~np.isnan(places[:, 0])
            has_ice[has_ice] = self.ice.has_ice(places[has_ice])
            places = np.where(has_ice[:, None], places, np.nan)
        stated = None if self.frozen else self.drag_coefficient
        is_named = np.arange(len(self.further.x)) < self.predictions.size
        sensors = self.further.subset(is_named & self._reaches(self.further), self.ice.footprint)
        is_beta = self.case.sliding.beta is not None
        run = forward_run(Reporter(glacier, self.survey, places, stated), sensors, is_beta=is_beta)

        def report() -> RunOutput:
            with blaming(self._path):
                output, values = run()
            if len(values) == self.predictions.size:
                add_values(output, self.predictions, {"p50": values})
            return output

        return report

    def _reaches(self, sensors: Sensors) -> Mask:
        """On another mesh than the first, a margin moves a little."""
        lows, highs = sensors.boxes(self.ice.footprint)
        return self.ice.has_ice(lows) | (lows != highs).any(axis=1)

    def gauge(self, output: RunOutput) -> tuple[Array, Array, float]:
        table, survey = output.tables["predicted.csv"], self.survey
        names = [name for name in QUANTITIES if survey and name in survey.readings.table]
        names = names or self.ice.velocity_names[:-1]
        values = np.concatenate([table[f"predicted_{name}"] for name in names])
        sigma, count = np.full(len(values), np.nan), len(table["predicted_speed"])
        if survey:
            rows, quantity = np.tile(np.arange(count), len(names)), np.repeat(names, count)
            sigma = survey.readings.sigmas(self.case.observations, rows, quantity)
        return values, sigma, rms(values[np.isfinite(values)])

    def model(self, layout: Layout, typical: Array) -> Model:
        sensors = self._outputs()[1]
        if self.reaches is not None:
            sensors = sensors.subset(self.reaches, self.ice.footprint)
        return self.glacier(layout.comm).plain_model(sensors, layout)

    def _outputs(self) -> tuple[Outputs, Sensors]:
        assert self.survey is not None
        return outputs_of(
            self.survey, self.further, self.ice.footprint, has_all=self.has_all_outputs
        )

    def inversion(self, groups: Groups) -> Inversion:
        survey, observations = self.survey, self.case.observations
        assert survey is not None and observations is not None
        glacier = accurate = self.flows.searched(groups.comm)
        (outputs, sensors), reference = self._outputs(), None
        if self.case.flow == "corrected":
            accurate = self.flows.accurate(groups.comm)
            reference = self.flows.reference(accurate, sensors)
        priors = self.uncertainty.build(groups.comm, bare=True)
        model_of = functools.cache(functools.partial(glacier.model, sensors))
        models = smooth = priors.models(model_of)
        if BED_CHANGE in priors.factors:  # a model with a moving bed has no adjoint
            smooth = priors.models(model_of, without=BED_CHANGE)
        model = models.simple
        if model.data_size > len(survey.sensors.x):
            model = glacier.model(survey.sensors, priors.inferred)
        zeros = np.zeros(len(sensors.x))
        points = outputs.points(sensors.quantity, sensors.places, zeros, zeros)
        reporter = Reporter(accurate, survey, survey.places, self.drag_coefficient, glacier)

        def describe(estimate: Estimate) -> RunOutput:
            if smooth is models:
                bed, joint = None, estimate.joint
            else:
                bed, of_bed = implied_bed(estimate, models)
                joint = estimate.joint_of(estimate.errors.corrected_pair(smooth), of_bed)
            implied = Implied(joint, self.uncertainty.left_to_error, "ice")
            output = reporter.of_inversion(
                estimate, implied, bed, outputs, self.case.inference.draws
            )
            if keys := self.case.prior.thickness:  # the radar may have given these beforehand
                spread = self.uncertainty.inferred[-1].spread
                known = [key for key in keys.estimated if key not in spread.estimated]
                output.summary["hyperparameters"] = {
                    "thickness": {key: getattr(spread, key) for key in known}
                }
            return output

        causes = "errors of the bed or the surface, the sliding law, the edges' conditions"
        if self.ice.footprint.dimension == 1:
            causes += ", flow across the line"
        return Inversion(
            Posterior(
                model, priors.inferred, survey.readings.noise(observations), survey.readings.values
            ),
            models,
            outputs,
            self.unknowns(outputs, points, groups.comm),
            self.uncertainty,
            self.predictions,
            describe,
            Suspects(
                f"{causes} or a bias of the velocities",
                "Check the sign of the velocities, and which way the axes and the surface run.",
            ),
            biased=[LOG_RATE_CHANGE] if self.case.prior.rate_factor else [],
            reference=reference,
        )
