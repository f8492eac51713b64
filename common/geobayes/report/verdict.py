"""What every inversion reports of itself: its figures, and a verdict in plain words."""

import contextlib
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array, Indices
from geobayes.case.readings import Readings
from geobayes.errors import SolveError
from geobayes.filters.gmkf import Assimilation
from geobayes.inference import checks, minima
from geobayes.inference.checks import Check
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.laplace import Laplace, laplace
from geobayes.inference.mcmc import MAX_RHAT, Chains
from geobayes.model_error.errors import Errors
from geobayes.report.advice import Suspects, complaints
from geobayes.report.charts import search_chart, steps_chart, trace_chart
from geobayes.report.correction import add_correction
from geobayes.report.estimate import Estimate
from geobayes.report.learnt_errors import add_learnt_errors, swallowed
from geobayes.report.output import Level, RunOutput

# Past this, chance correlations shaped the ensemble as much as the data did.
MAX_INFLATION = 3.0


def run_checks(estimate: Estimate, neighbours: Indices) -> dict[str, Check]:
    posterior, result, used = estimate.posterior, estimate.result, estimate.errors.used
    fit = result if isinstance(result, Laplace) else None
    slack = 1.0 if fit and not estimate.sampled else checks.SLACK
    # What an ensemble leaves unfitted is smooth, so it looks like correlated noise. The spread of
    # its members shows how much of that there is.
    fitted = result.fitted
    if isinstance(result, Assimilation):
        fitted = checks.best_fit(posterior, result.predicted)
    whitened, fitted_model = posterior, fitted
    if (errors := estimate.errors).budget.fields:  # then what they leave must be white
        fitted = fitted + errors.budget.mean[: len(used)]
        fitted = fitted + errors.budget.expected(posterior.data - fitted, slice(len(used)))
        whitened = replace(posterior, noise=errors.budget.measurement)
    # Many data make the slopes steep, which move the prior's mean but are not the case's belief.
    believed = replace(posterior, prior=errors.untilted_prior) if fit and fit.hessian else posterior
    found = {
        "residual_size": checks.residual_size(posterior, result.fitted, slack, int(used.sum())),
        "residual_correlation": checks.residual_correlation(
            whitened, fitted, neighbours[used[neighbours].all(axis=1)]
        ),
        "prior_conflict": checks.prior_conflict(believed, result.law, fit),
        "swallowed_signal": swallowed(estimate),
    }
    if (used & errors.is_apart).any():
        found["second_unit"] = _fit_apart(estimate, fitted_model, slack)
    if isinstance(result, Assimilation):
        found["collapse"] = Check(result.needed_inflation, result.needed_inflation < MAX_INFLATION)
    return found


def _fit_apart(estimate: Estimate, fitted: Array, slack: float) -> Check:
    """As `residual_size`, for readings in a second unit, which the many others would drown."""
    errors = estimate.errors
    # Their noise is independent, so this is what no shared error explains, over the noise's sd.
    white = (errors.weighted(fitted) * errors.own_sd[: len(fitted)])[errors.used & errors.is_apart]
    squares = estimate.posterior.likelihood_weight * float(white @ white)
    return checks.chi_square(squares, len(white), slack)


def add_verdict(
    output: RunOutput, estimate: Estimate, readings: Readings, suspects: Suspects
) -> None:
    posterior, result, errors = estimate.posterior, estimate.result, estimate.errors
    later, output.verdict = output.verdict, []
    found = run_checks(estimate, readings.neighbours)
    if all(check.passed for check in found.values()) and errors.unknowns.discrepancy:
        found |= _several_minima(estimate)
    # A quantity that is far off is the likeliest cause of whatever else fails, so it comes first.
    if not all(check.passed for check in output.checks.values()):
        output.verdict = [entry for entry in later if entry[0] == "bad"]
        later = [entry for entry in later if entry[0] != "bad"]
    failed = {name: check.value for name, check in found.items() if not check.passed}
    for complaint in complaints(failed, estimate, suspects):
        output.say("bad", complaint)
    if isinstance(result, Laplace):
        found["nonlinearity"] = checks.nonlinearity(
            posterior, result.law, estimate.groups, estimate.stream.child("bend")
        )
        _of_laplace(output, result, found["nonlinearity"])
    elif isinstance(result, Chains):
        _of_chains(output, result)
        draws = {
            name: a[..., 0] if a.shape[-1] == 1 else a
            for name, a in estimate.whole(result.draws).items()
        }
        output.chains = {"posterior": draws, "sample_stats": {"lp": -result.costs}}
    else:
        _of_ensemble(output, result)
    if estimate.sampled:
        _of_model_error(output, estimate.sampled, errors, is_used=estimate.sampler is not None)
    elif not errors.unknowns.discrepancy:
        output.say(
            "note",
            "No error of the model is learnt from the residuals. If it has one that the case does "
            "not state, the intervals are too narrow.",
        )
    add_correction(output, estimate)
    add_learnt_errors(output, errors, readings, suspects.of_error)
    output.verdict += later
    found |= output.checks

    output.summary["failed_checks"] = output.failures
    failures = len(output.failures)
    opening: tuple[Level, str] = (
        ("bad", f"Do not trust these intervals: {failures} check(s) failed.")
        if failures
        else ("good", "No check found fault with these intervals.")
    )
    output.verdict.insert(0, opening)
    output.summary |= {
        "converged": estimate.converged,
        "cost": posterior.cost(result.law.mean, result.fitted),
        "checks": {name: vars(check) for name, check in found.items()},
        "rms_whitened_residual": float(
            np.sqrt(posterior.misfit(result.fitted) / errors.used.sum())
        ),
    }
    output.summary.setdefault("model_error", None)
    output.figures["Checks"] = [
        ["Check", "Value", "Passed"],
        *(
            [name.replace("_", " "), f"{check.value:.3g}", "yes" if check.passed else "no"]
            for name, check in found.items()
        ),
    ]
    output.arrays |= {
        "data/observed": posterior.data,
        "data/predicted": estimate.fit.mean[: len(posterior.data)],
        "data/sigma": errors.noise_sd[: len(posterior.data)],
    }


def _several_minima(estimate: Estimate) -> dict[str, Check]:
    law, stream = estimate.law, estimate.stream.child("minima")
    if law.layout.size > minima.MAX_PARAMETERS:
        return {}
    posterior, groups, found = estimate.posterior, estimate.groups, law.mean
    if estimate.simplified:
        with contextlib.suppress(SolveError):
            simple = replace(posterior, model=estimate.simplified())
            posterior, found = simple, laplace(simple, groups, start=found, tolerance=1.0).law.mean
    other = minima.other_minimum(posterior, found, groups, stream)
    distance = 0.0 if other is None else law.layout.largest((other - found) / law.sd())
    return {"several_minima": Check(distance, distance < 3)}  # chains may have been to both


def _of_laplace(output: RunOutput, fit: Laplace, bend: Check) -> None:
    output.charts.append(search_chart(fit))
    output.summary |= {
        "solver": fit.solver,
        "iterations": fit.iterations,
        "resolved_directions": fit.resolved,
    }
    output.arrays |= {
        "laplace/eigenvalues": fit.eigenvalues,
        "laplace/costs": np.array(fit.costs),
    }
    if fit.converged:
        output.say(
            "good",
            f"Converged in {fit.iterations} steps. The {len(fit.fitted)} readings "
            f"determine about {fit.resolved:.0f} independent features; the prior supplies the "
            "rest.",
        )
    else:
        output.say(
            "bad",
            f"Not converged after {fit.iterations} steps: do not use these results. Check the "
            "units of the data and their sigma, or raise inference.max_iterations.",
        )
    if not bend.passed:
        output.say(
            "note",
            f"The posterior is not Gaussian: within it the model bends by {bend.value:.2g} sds of "
            "the noise, so draws fit the data poorly. The sds are a first estimate; the methods "
            "mcmc and smoother check them.",
        )


def _of_chains(output: RunOutput, chains: Chains) -> None:
    output.charts.append(trace_chart(chains))
    output.summary["mcmc"] = {
        "acceptance": float(chains.acceptance.mean()),
        "step_sizes": chains.step_sizes.tolist(),
        "rhat": chains.rhat,
        "effective_size": chains.effective_size,
    }
    figures = (
        f"R-hat is at most {chains.rhat:.3g}, and they are worth {chains.effective_size:.0f} "
        "independent draws"
    )
    if chains.converged:
        output.say("good", f"The chains agree: {figures}.")
    else:
        unmixed = [name for name, rhats in chains.rhats.items() if rhats.max() >= MAX_RHAT]
        output.say(
            "bad",
            f"The chains disagree on {', '.join(unmixed)}: {figures}. Raise "
            "inference.chain_length.",
        )


def _of_ensemble(output: RunOutput, result: Assimilation) -> None:
    members, steps = len(result.predicted), len(result.misfits)
    output.charts.append(steps_chart(result))
    output.summary["ensemble"] = {
        "members": members,
        "failed_members": result.failed,
        "powers": result.steps,
        "head_start": result.head_start,
    }
    output.say(
        "good",
        f"{members} members took the data in {len(result.steps)} window(s) and {steps} steps.",
    )
    if result.head_start:
        output.say(
            "note",
            "The prior is too wide for linear updates, so the members started around the MAP, with "
            f"{result.head_start:.0%} of the data's weight. They took the rest themselves.",
        )
    if result.failed:
        output.say("note", f"Members {result.failed} had no solution, and were left out.")


def _of_model_error(
    output: RunOutput, error: ApproximationError, errors: Errors, *, is_used: bool
) -> None:
    used = errors.main
    squares = error.errors.mean(axis=0) ** 2 + error.errors.var(axis=0, ddof=1)
    ratio = float(squares[used].sum() / (errors.noise_sd[: len(used)][used] ** 2).sum())
    output.summary["model_error"] = {
        "samples": len(error.errors),
        "failed_samples": error.failed,
        "ratio_to_noise": ratio,
        "outweighs_noise": ratio > 1,
        "inflation": error.inflation,
        "noise_inflation": error.noise_inflation,
    }
    output.arrays |= {
        "data/model_error_mean": error.errors.mean(axis=0),
        "data/model_error_sd": error.errors.std(axis=0, ddof=1),
    }
    weight = "outweighs" if ratio > 1 else "does not outweigh"
    output.say(
        "good",
        f"Model error {weight} the noise: its mean square is {ratio:.3g} times the noise's. "
        "The intervals include it.",
    )
    output.summary["model_error"]["linearised"] = not is_used
    if not is_used:
        output.say(
            "note",
            "With the samples' estimate, no values of the quantities in [model_error] fitted the "
            "data. So their error is linearised instead, about the values that the data imply.",
        )
    elif error.noise_inflation > 1 or error.inflation > 3:
        output.say(
            "note",
            f"{len(error.errors)} samples are few for this model error, so its covariance was "
            "widened to stay safe. Raise model_error.samples for narrower intervals.",
        )
    if error.failed:
        output.say("note", f"Error samples {error.failed} had no solution, and were left out.")
