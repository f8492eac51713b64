"""What the data imply of the quantities that a case leaves to model error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from geobayes.arrays import Array
from geobayes.case.priors import PriorPlan
from geobayes.gaussian import Gaussian
from geobayes.inference.checks import MAX_CONFLICT, Check
from geobayes.model_error.implied import JointLaw
from geobayes.report.output import RunOutput


@dataclass(frozen=True)
class Implied:
    law: JointLaw
    plans: Sequence[PriorPlan]  # of the quantities that are left to model error
    table: str  # of the case, which gives their values

    def spread(self, *changes: Callable[[Array], Array]) -> tuple[dict[str, Array], list[Array]]:
        """The whole sd of each part; and that of each of the linear `changes` of them."""
        sd = np.minimum(self.law.shape.sd(), self.law.prior.sd())
        return self.law.layout.whole_parts(sd), self.law.spread(*changes)

    def add_to(self, output: RunOutput) -> None:
        """Each quantity's mean over its nodes, and whether its prior allows that."""
        law, layout = self.law, self.law.layout
        entries = output.summary.setdefault("implied", {})
        for plan in (plan for plan in self.plans if plan.name in layout.columns):
            weights = layout.mean_weights(plan.name)
            assert isinstance(law.shape, Gaussian)
            sd, prior_sd = (
                np.sqrt(abs(layout.dot(weights, each.covariance(weights[None])[0])))
                for each in (law.shape, law.prior)
            )
            mean, key = layout.dot(weights, law.mean), plan.key.removeprefix("model_error.")
            entry = entries[key] = implied_entry(plan, mean, min(sd, prior_sd))
            distance = float(abs(mean) / prior_sd)
            check = output.checks[f"{key}_conflict"] = Check(distance, distance < MAX_CONFLICT)
            if not check.passed:
                output.say(
                    "bad",
                    f"The data imply a {key} of {entry['median']:.3g} {entry['unit']}, which is "
                    f"{distance:.2g} sds off. Check {self.table}.{key} and its unit, or give "
                    f"model_error.{key} a larger sd.",
                )


def implied_entry(plan: PriorPlan, mean: float, sd: float) -> dict[str, Any]:
    """From the mean and the sd of its change."""
    is_log, levels = plan.name.startswith("log_"), mean + sd * special.ndtri([0.5, 0.025, 0.975])
    median, *interval = (np.exp(levels) if is_log else levels).tolist()
    return {
        "median": median,
        "interval_95": interval,
        "sd_log" if is_log else "sd": float(sd),
        "unit": "times the given value" if is_log else "added to the given value",
    }
