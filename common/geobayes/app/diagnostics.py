"""What every inversion reports of itself: its figures, and a verdict in plain words."""

import numpy as np
from scipy.special import chdtrc

from geobayes.app.charts import search_chart, steps_chart
from geobayes.app.study import Estimate, Findings
from geobayes.filters.gmkf import Assimilation
from geobayes.inference.approximation_error import ApproximationError
from geobayes.inference.laplace import Laplace

# A correct model fits worse than this in one run of a thousand.
UNLIKELY = 1e-3


def add_diagnostics(findings: Findings, estimate: Estimate) -> None:
    posterior, result, count = estimate.posterior, estimate.result, len(estimate.posterior.data)
    misfit = posterior.misfit(estimate.predicted)
    cost = posterior.cost(estimate.law.mean, estimate.predicted)
    findings.summary |= {
        "converged": estimate.converged,
        "cost": cost,
        "rms_whitened_residual": float(np.sqrt(misfit / count)),
        "model_error": None,
    }
    findings.arrays |= {
        "data/observed": posterior.data,
        "data/predicted": estimate.predicted,
        "data/sigma": estimate.measurement_noise.sd(),
    }
    later, findings.verdict = findings.verdict, []
    if isinstance(result, Laplace):
        _of_laplace(findings, result, count)
        statistic = 2 * cost  # chi-squared, with a degree of freedom for each datum
    else:
        _of_ensemble(findings, result)
        # An ensemble's mean is rough with sampling noise, so its prior norm says little.
        statistic = posterior.likelihood_weight * misfit / 1.25
    if chdtrc(count, statistic) < UNLIKELY:
        findings.say(
            "bad",
            f"The fit is worse than noise and prior allow: the cost is {cost:.4g}, where about "
            f"{count / 2:g} is expected. The intervals are too narrow. Check sigma and the prior, "
            "and state what is uncertain under [model_error].",
        )
    if estimate.error:
        _of_model_error(findings, estimate.error)
    else:
        findings.say(
            "note",
            "The intervals assume that the model is exact. If it is not, they are too narrow: "
            "add [model_error].",
        )
    findings.verdict += later


def _of_laplace(findings: Findings, laplace: Laplace, count: int) -> None:
    findings.charts.append(search_chart(laplace))
    findings.summary |= {
        "solver": laplace.solver,
        "iterations": laplace.iterations,
        "resolved_directions": laplace.resolved,
    }
    findings.arrays |= {
        "laplace/eigenvalues": laplace.eigenvalues,
        "laplace/costs": np.array(laplace.costs),
    }
    if laplace.converged:
        findings.say(
            "good",
            f"Converged in {laplace.iterations} steps. The {count} readings determine about "
            f"{laplace.resolved:.0f} independent features; the prior supplies the rest.",
        )
    else:
        findings.say(
            "bad",
            f"Not converged after {laplace.iterations} steps: do not use these results. Check the "
            "units of the data and their sigma, or raise inference.max_iterations.",
        )


def _of_ensemble(findings: Findings, result: Assimilation) -> None:
    members, steps = len(result.predicted), len(result.misfits)
    findings.charts.append(steps_chart(result))
    findings.summary["ensemble"] = {
        "members": members,
        "failed_members": result.failed,
        "powers": result.steps,
        "inflation": result.inflation,
    }
    findings.say(
        "good",
        f"{members} members took the data in {len(result.steps)} window(s) and {steps} steps.",
    )
    if result.inflation > 2:
        findings.say(
            "note",
            f"{members} members are few for these data: chance correlations called for an "
            f"inflation of {result.inflation:.2g}. Raise inference.members for a closer estimate.",
        )
    if result.failed:
        findings.say("note", f"Members {result.failed} had no solution, and were left out.")


def _of_model_error(findings: Findings, error: ApproximationError) -> None:
    findings.summary["model_error"] = {
        "samples": len(error.errors),
        "failed_samples": error.failed,
        "ratio_to_noise": error.ratio,
        "outweighs_noise": error.dominates,
        "inflation": error.inflation,
        "noise_inflation": error.noise_inflation,
    }
    findings.arrays |= {
        "data/model_error_mean": error.errors.mean(axis=0),
        "data/model_error_sd": error.errors.std(axis=0, ddof=1),
    }
    weight = "outweighs" if error.dominates else "does not outweigh"
    findings.say(
        "good",
        f"Model error {weight} the noise: its mean square is {error.ratio:.3g} times the noise's. "
        "The intervals include it.",
    )
    if error.inflation > 1.5:
        findings.say(
            "note",
            f"{len(error.errors)} samples are few for this model error, so its covariance was "
            "widened to stay safe. Raise model_error.samples for narrower intervals.",
        )
    if error.failed:
        findings.say("note", f"Error samples {error.failed} had no solution, and were left out.")
