"""From an ice case file to the problem that it describes."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from mpi4py import MPI

from geobayes import FilterSettings, Gaussian, Groups, Independent, InputError, ModelPair, Posterior
from geobayes.app import memory
from geobayes.app.case import blaming, load_case
from geobayes.app.fields import Places, evaluate
from geobayes.app.priors import MAX_LOG_SD, PriorPlan, default_localisation
from geobayes.app.study import Findings, Inversion, Purpose, Study
from geobayes.arrays import Array
from icesheet_inverse import findings
from icesheet_inverse.ends import Speed
from icesheet_inverse.flowline import Flowline
from icesheet_inverse.glacier import BETA, GLEN_N_CHANGE, LOG_RATE_CHANGE, Glacier
from icesheet_inverse.moving_bed import BED_CHANGE
from icesheet_inverse.physics import PIVOT_STRESS
from icesheet_inverse.schema import IceCase
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Survey
from icesheet_inverse.targets import further_sensors

# Beta is a logarithm, so a value past this is a drag coefficient given in its place.
MAX_BETA = 40.0
# Strain rates at 100 kPa, in 1/a. Real ice lies between 1e-4 and 1, and a rate factor
# given per second falls below the lower limit.
PLAUSIBLE_STRAIN_RATES = (1e-7, 1e5)


class IceStudy(Study):
    case: IceCase

    def __init__(
        self, path: Path, overrides: Sequence[str] = (), purpose: Purpose = "check"
    ) -> None:
        self.case = case = load_case(IceCase, path, overrides)
        self.notes = []
        flowline = Flowline.read(case.geometry.flowline, periodic=case.geometry.periodic)
        self.frozen = case.sliding.law == "none"
        with blaming(path):
            along, through = case.geometry.cells
            self.section = section = Section.of(flowline, (along, through), **case.ends.described())
            self._on_bed = Places(section.positions(*section.base_points[: section.bed.size].T))
            self._in_ice = Places(section.positions(*section.body.node_points.T))
            self.rate_factor = self._rate_factor()
            self.drag_coefficient = self._drag_coefficient()
            self.priors = self._priors()
            self.further, self.targets = further_sensors(case, section)
        self.survey = Survey.read(case.observations.file, section) if case.observations else None
        with blaming(path):
            self.verbs = self._verbs(purpose)
        if self.survey and case.observations and "invert" in self.verbs:
            self.survey.readings.noise(case.observations)  # refuses bad sigmas before any solve
        self._take_notes()

    def _rate_factor(self) -> Array:
        ice = self.case.ice
        values = evaluate(ice.rate_factor, "ice.rate_factor", self._in_ice, positive=True)
        strain_rate = float(np.median(values)) * PIVOT_STRESS**ice.glen_n
        if not PLAUSIBLE_STRAIN_RATES[0] <= strain_rate <= PLAUSIBLE_STRAIN_RATES[1]:
            raise InputError(
                f"ice.rate_factor: gives a strain rate of {strain_rate:.2g} a year at 100 kPa, far "
                f"from that of ice. Its unit is Pa^-{ice.glen_n:g} per year, not per second."
            )
        return values

    def _drag_coefficient(self) -> Array | None:
        sliding = self.case.sliding
        if sliding.beta is not None:
            beta = evaluate(
                sliding.beta, "sliding.beta", self._on_bed, low=-MAX_BETA, high=MAX_BETA
            )
            return np.exp(beta)
        if sliding.drag_coefficient is not None:
            return evaluate(
                sliding.drag_coefficient, "sliding.drag_coefficient", self._on_bed, low=0
            )
        return np.zeros(self.section.bed.size) if self.frozen else None

    def _priors(self) -> list[PriorPlan]:
        """Beta's, then those of the parameters left to approximation error."""
        case, section, plans = self.case, self.section, []
        if case.prior:
            beta = case.prior.beta
            mean = evaluate(
                beta.mean, "prior.beta.mean", self._on_bed, low=-MAX_BETA, high=MAX_BETA
            )
            plans.append(
                PriorPlan.of(BETA, "prior.beta", beta, mean, section.bed, self._on_bed, MAX_LOG_SD)
            )
        if error := case.model_error:
            # An exponent at or below zero has no meaning, so draws must stay well clear of it.
            for name, key, spread, max_sd in (
                (LOG_RATE_CHANGE, "model_error.rate_factor", error.rate_factor, MAX_LOG_SD),
                (GLEN_N_CHANGE, "model_error.glen_n", error.glen_n, case.ice.glen_n / 3),
            ):
                if spread:
                    none = np.zeros(section.body.size)
                    plans.append(
                        PriorPlan.of(name, key, spread, none, section.body, self._in_ice, max_sd)
                    )
            if error.bed:
                none = np.zeros(section.bed.size)
                limit = section.thickness.max() / 2
                plans.append(
                    PriorPlan.of(
                        BED_CHANGE,
                        "model_error.bed",
                        error.bed,
                        none,
                        section.bed,
                        self._on_bed,
                        limit,
                    )
                )
        return plans

    def _verbs(self, purpose: Purpose) -> list[Purpose]:
        case, section = self.case, self.section
        verbs: list[Purpose] = [purpose]
        if purpose == "check":
            verbs = [] if self.drag_coefficient is None else ["forward"]
            has_readings = self.survey is not None and len(self.survey.readings.values) > 0
            if not verbs or (case.prior and has_readings and not self.frozen):
                verbs.append("invert")
        if "forward" in verbs and self.drag_coefficient is None:
            raise InputError('sliding is missing. Give it beta, drag_coefficient or law = "none".')
        if "invert" in verbs:
            if self.frozen:
                raise InputError('sliding.law = "none" leaves no sliding to infer. Remove it.')
            for key, table in (("prior.beta", case.prior), ("observations", case.observations)):
                if table is None:
                    raise InputError(f"{key} is missing, and an inversion needs it. Add [{key}].")
            if section.afloat.all():
                raise InputError("ends: all the ice floats, so it has no drag. Check water_level.")
        grip = ~section.afloat[: section.bed.size]
        if "forward" in verbs and self.drag_coefficient is not None and not self.frozen:
            grip &= self.drag_coefficient > 0
        is_held = any(end == "divide" or isinstance(end, Speed) for end in section.ends)
        is_straight = np.ptp(section.base_slope) < 1e-4
        if not (grip.any() or is_held) and (is_straight or section.afloat.all()):
            raise InputError(
                "sliding: nothing holds the ice back, as it has no drag anywhere. Give it some, or "
                'give an end a speed or "divide".'
            )
        return verbs

    def _take_notes(self) -> None:
        if self.section.afloat.any():
            x = self.section.x[self.section.afloat]
            self.notes.append(
                f"Ice floats, and has no drag, within x = {x[0]:.8g} to {x[-1]:.8g} m."
            )
        if self.survey and self.case.observations:
            self.notes += self.survey.readings.notes(self.case.observations.sigma)

    def sizes(self) -> dict[str, int]:
        body = self.section.body
        vertices, cells = len(body.points), len(body.cells)
        edges = vertices + cells - 1
        sizes = {"triangles": cells, "flow_unknowns": 2 * (vertices + edges) + vertices}
        if self.survey:
            sizes |= self.survey.readings.sizes()
        if "invert" in self.verbs:
            sizes["parameters"] = self.priors[0].size
            if self.case.model_error:
                sizes["error_samples"] = self.case.model_error.samples
        return sizes

    def memory(self) -> float:
        sizes = self.sizes()
        # Fitted to measurements. The factors fill in with the width of the mesh.
        width = min(self.case.geometry.cells)
        one_solver = sizes["flow_unknowns"] * (2200 + 450 * np.log2(width + 1))
        if "invert" not in self.verbs:
            return one_solver
        return 3.5 * one_solver + memory.of_method(self.case.inference, sizes, state_size=0)

    def glacier(self, comm: MPI.Intracomm) -> Glacier:
        glen_n, frozen = self.case.ice.glen_n, self.frozen
        return Glacier(
            self.section, glen_n=glen_n, rate_factor=self.rate_factor, frozen=frozen, comm=comm
        )

    def built_priors(self, comm: MPI.Intracomm) -> list[Gaussian]:
        return [plan.build(comm) for plan in self.priors]

    def simulation(self, groups: Groups) -> Callable[[], Findings]:
        assert self.drag_coefficient is not None
        scene = findings.Scene(
            self.section, self.survey, None if self.frozen else self.drag_coefficient
        )
        glacier = self.glacier(groups.comm)
        if self.case.sliding.beta is None:
            solve = glacier.flow(scene.points, self.drag_coefficient, None)
        else:
            solve = glacier.flow(scene.points, None, np.log(self.drag_coefficient))
        return lambda: scene.of_forward_run(solve())

    def inversion(self, groups: Groups) -> Inversion:
        survey, observations = self.survey, self.case.observations
        assert survey is not None and observations is not None
        glacier = self.glacier(groups.comm)
        prior, *others = self.built_priors(groups.comm)
        model = glacier.model(survey.sensors, prior)
        outputs = survey.sensors + self.further
        simple = glacier.model(outputs, prior) if self.targets.units else model
        joint = Independent(prior, *others) if others else prior
        scene = findings.Scene(self.section, survey, self.drag_coefficient)
        rheology = Independent(
            prior, *(law for law in others if BED_CHANGE not in law.layout.columns)
        )
        return Inversion(
            Posterior(model, prior, survey.readings.noise(observations), survey.readings.values),
            ModelPair(simple, glacier.model(outputs, joint) if others else simple, joint),
            self.targets,
            survey.readings.neighbours,
            lambda estimate: scene.of_inversion(
                estimate, glacier, rheology, self.case.inference.draws
            ),
            FilterSettings(localisation=default_localisation(self.priors[:1])),
        )
