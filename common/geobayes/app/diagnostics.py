"""What every inversion reports of itself: its figures, and a verdict in plain words."""

import numpy as np
from scipy.special import chdtrc

from geobayes.app.charts import search_chart
from geobayes.app.study import Estimate, Findings

# A correct model fits worse than this in one run of a thousand.
UNLIKELY = 1e-3


def add_diagnostics(findings: Findings, estimate: Estimate) -> None:
    posterior, laplace, error = estimate.posterior, estimate.laplace, estimate.error
    count = len(posterior.data)
    findings.charts.append(search_chart(laplace))
    findings.summary |= {
        "converged": laplace.converged,
        "cost": laplace.cost,
        "method": "laplace",
        "solver": laplace.solver,
        "iterations": laplace.iterations,
        "rms_whitened_residual": float(np.sqrt(posterior.misfit(laplace.predicted) / count)),
        "resolved_directions": laplace.resolved,
        "model_error": None,
    }
    findings.arrays |= {
        "laplace/eigenvalues": laplace.eigenvalues,
        "laplace/costs": np.array(laplace.costs),
        "data/observed": posterior.data,
        "data/predicted": laplace.predicted,
        "data/sigma": estimate.measurement_noise.sd(),
    }

    say = findings.verdict.append
    if laplace.converged:
        say(
            (
                "good",
                f"Converged in {laplace.iterations} steps. The {count} readings determine "
                f"about {laplace.resolved:.0f} independent features; the prior supplies the rest.",
            )
        )
    else:
        say(
            (
                "bad",
                f"Not converged after {laplace.iterations} steps: do not use these results. "
                "Check the units of the data and their sigma, or raise inference.max_iterations.",
            )
        )
    # Twice the least cost is chi-squared, with a degree of freedom for each datum.
    if chdtrc(count, 2 * laplace.cost) < UNLIKELY:
        say(
            (
                "bad",
                f"The fit is worse than noise and prior allow: the cost is {laplace.cost:.4g}, "
                f"where about {count / 2:g} is expected. The intervals are too narrow. Check "
                "sigma and the prior, and state what is uncertain under [model_error].",
            )
        )
    if error is None:
        say(
            (
                "note",
                "The intervals assume that the model is exact. "
                "If it is not, they are too narrow: add [model_error].",
            )
        )
        return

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
    say(
        (
            "good",
            f"Model error {weight} the noise: its mean square is {error.ratio:.3g} times the "
            "noise's. The intervals include it.",
        )
    )
    if error.inflation > 1.5:
        say(
            (
                "note",
                f"{len(error.errors)} samples are few for this model error, so its covariance was "
                "widened to stay safe. Raise model_error.samples for narrower intervals.",
            )
        )
    if error.failed:
        say(
            (
                "note",
                f"{len(error.failed)} error samples had no solution, and were left out. "
                "summary.json lists them.",
            )
        )
