"""What the data imply of the quantities that a case leaves to model error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from geobayes.arrays import Array
from geobayes.case.priors import PriorPlan
from geobayes.model_error.implied import JointLaw


@dataclass(frozen=True)
class Implied:
    law: JointLaw
    plans: Sequence[PriorPlan]  # of the quantities that are left to model error

    def spread(
        self, *changes: Callable[[Array], Array]
    ) -> tuple[dict[str, Any], dict[str, Array], list[Array]]:
        """From one set of draws.

        Returns:
            The entries of summary.json, for each quantity's mean over its nodes; the whole sd of
            each part; and the sd of each of the `changes`, which are linear in the parameters.
        """
        layout = self.law.layout

        def means(block: Array) -> Array:
            return np.stack([part.mean(axis=-1) for part in layout.whole_parts(block).values()], -1)

        sd, sds_of_means, *others = self.law.spread(means, *changes)
        figures = dict(
            zip(layout.columns, zip(means(self.law.mean), sds_of_means, strict=True), strict=True)
        )
        entries: dict[str, Any] = {}
        for plan in self.plans:
            if plan.name in figures:
                entries |= implied_entry(plan, *figures[plan.name])
        return entries, layout.whole_parts(sd), others


def implied_entry(plan: PriorPlan, mean: float, sd: float) -> dict[str, Any]:
    """From the mean and the sd of its change."""
    is_log, levels = plan.name.startswith("log_"), mean + sd * special.ndtri([0.5, 0.025, 0.975])
    median, *interval = (np.exp(levels) if is_log else levels).tolist()
    entry = {
        "median": median,
        "interval_95": interval,
        "sd_log" if is_log else "sd": float(sd),
        "unit": "times the given value" if is_log else "added to the given value",
    }
    return {plan.key.removeprefix("model_error."): entry}
