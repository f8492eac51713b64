"""hIPPYlib's side of each comparison. It runs in .conda-hippylib."""

import time
from collections.abc import Callable

import dolfin as dl
import hippylib as hp
import numpy as np
from harness import Record, serve, timed
from hippylib import ADJOINT, PARAMETER, STATE
from their_aquifer import aquifer
from their_basin import basin
from their_ice import Slab
from their_parts import Setting, new_prior

OVERSAMPLING = 10


def laplace(given: Record) -> Record:
    """Newton-CG until the gradient is down to `tolerance` of the first, and then the eigenpairs."""

    def prepare() -> Callable[[], Record]:
        setting = Slab(given).setting if given["name"] == "ice" else aquifer(given)
        return lambda: _fit(given, setting)

    result = timed(prepare, given["repeat"])
    return result.pop("untimed")() | result


def same_answer(given: Record) -> Record:
    """The MAP and the pointwise variance, with no more work than it takes to match ours.

    Newton-CG is stopped once every node is within `map_gap` sds of our MAP.
    """
    setting = basin(given) if given["name"] == "basin" else aquifer(given)
    order = setting.dof_of_node

    def stop_if_near(newton: hp.ReducedSpaceNewtonCG, x: list) -> None:
        gaps = np.abs(x[PARAMETER].get_local()[order] - given["our_map"]) / given["our_sd"]
        newton.converged = gaps.max() < given["map_gap"]

    def work() -> Record:
        times = [time.process_time()]
        model, newton = _newton(given, setting)
        newton.parameters["cg_max_iter"] = given["most_inner_steps"]
        newton.callback = lambda _, x: stop_if_near(newton, x)
        prior = model.prior
        x = newton.solve([None, prior.mean.copy(), None])
        times.append(time.process_time())

        # Draws from the prior find the leading directions with fewer probes than white noise.
        probes, noise = hp.MultiVector(x[PARAMETER], given["rank"]), dl.Vector()
        prior.init_vector(noise, "noise")
        for number in range(given["rank"]):
            hp.parRandom.normal(1.0, noise)
            prior.sample(noise, probes[number], add_mean=False)
        pairs = _eigenpairs(model, x, probes, given["rank"])
        times.append(time.process_time())
        variance = hp.GaussianLRPosterior(prior, *pairs).pointwise_variance(method="Exact")[0]
        return {
            "map": x[PARAMETER].get_local()[order],
            "variance": variance.get_local()[order],
            "cost": newton.final_cost,
            "steps": newton.it,
            "inner_steps": newton.total_cg_iter,
            "stages": np.diff([*times, time.process_time()]),
        }

    return timed(lambda: work, repeat=False)


def error_samples(given: Record) -> Record:
    """Each draws beta and the rate factor, and solves with and without the latter."""
    slab = Slab(given)
    pde, prior = slab.setting.pde, _prior(given, slab.setting)
    kappa = np.sqrt(8) / 400
    gamma = 1 / (1.5 * np.sqrt(4 * np.pi) * kappa)
    rheology = new_prior(slab.fields, given["solver"], 0.0, gamma, gamma * kappa**2, robin_bc=True)
    x = [pde.generate_state(), pde.generate_parameter(), None]

    def predict() -> dl.Vector:
        pde.solveFwd(x[STATE], x)
        return slab.setting.misfit.B * x[STATE]

    def sample() -> np.ndarray:
        for law, field in ((prior, x[PARAMETER]), (rheology, slab.log_rate_change.vector())):
            noise = dl.Vector()
            law.init_vector(noise, "noise")
            hp.parRandom.normal(1.0, noise)
            law.sample(noise, field)
        accurate = predict()
        slab.log_rate_change.vector().zero()
        return (accurate - predict()).get_local()

    return timed(lambda: lambda: {"errors": [sample() for _ in range(given["count"])]}, True)


def _prior(given: Record, setting: Setting) -> object:
    keys = {name: given[name] for name in ("solver", "mean", "gamma", "delta")}
    if "theta" in given:
        keys |= {"Theta": dl.Constant(given["theta"]), "robin_bc": True}
    return new_prior(setting.space, **keys)


def _newton(given: Record, setting: Setting) -> tuple[hp.Model, hp.ReducedSpaceNewtonCG]:
    model = hp.Model(setting.pde, _prior(given, setting), setting.misfit)
    keys = hp.ReducedSpaceNewtonCG_ParameterList()
    keys["print_level"], keys["max_iter"], keys["GN_iter"] = -1, 200, given["gauss_newton_steps"]
    keys["rel_tolerance"] = given["tolerance"]
    return model, hp.ReducedSpaceNewtonCG(model, keys)


def _eigenpairs(model: hp.Model, x: list, probes: hp.MultiVector, rank: int) -> tuple:
    model.setPointForHessianEvaluations(x, gauss_newton_approx=True)
    hessian = hp.ReducedHessian(model, misfit_only=True)
    return hp.doublePassG(hessian, model.prior.R, model.prior.Rsolver, probes, rank)


def _fit(given: Record, setting: Setting) -> Record:
    model, newton = _newton(given, setting)
    prior = model.prior
    x = newton.solve([None, prior.mean.copy(), None])
    assert newton.converged, newton.termination_reasons[newton.reason]

    # More probes than the Hessian has directions would add nothing.
    most = min(len(given["data"]), setting.space.dim())
    probes = hp.MultiVector(x[PARAMETER], min(given["rank"] + OVERSAMPLING, most))
    hp.parRandom.normal(1.0, probes)
    values, vectors = _eigenpairs(model, x, probes, given["rank"])

    def gradient_norm(parameter: dl.Vector) -> float:
        point = [x[STATE].copy(), parameter, x[ADJOINT].copy()]
        model.solveFwd(point[STATE], point)
        model.solveAdj(point[ADJOINT], point)
        model.setPointForHessianEvaluations(point, gauss_newton_approx=True)
        return model.evalGradientParameter(point, parameter.copy())

    def untimed() -> Record:
        started = time.process_time()
        variance = hp.GaussianLRPosterior(prior, values, vectors).pointwise_variance(method="Exact")
        seconds = time.process_time() - started
        ours = prior.mean.copy()
        ours[setting.dof_of_node] = given["our_map"]
        gap, first = ours - x[PARAMETER], gradient_norm(prior.mean)
        return {
            "variance": variance[0].get_local()[setting.dof_of_node],
            "variance_seconds": seconds,
            "map_gap": np.sqrt(gap.inner(prior.M * gap) / ours.inner(prior.M * ours)),
            "gradient_left": newton.final_grad_norm / first,
            "our_gradient_left": gradient_norm(ours) / first,
        }

    return {
        "cost": newton.final_cost,
        "eigenvalues": values,
        "steps": newton.it,
        "inner_steps": newton.total_cg_iter,
        "untimed": untimed,
    }


if __name__ == "__main__":
    dl.set_log_level(dl.LogLevel.WARNING)
    serve(laplace, same_answer, error_samples)
