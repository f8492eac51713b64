"""geobayes's side of each comparison: public calls, with their default settings."""

import time
from collections.abc import Callable

from harness import Record, serve, timed
from mpi4py import MPI
from problems import PROBLEMS, model_of, posterior_of, prior_of, section_of

import geobayes as gb
from geobayes.fem import matern


def problem(given: Record) -> Record:
    """Any other key than `which` is an argument of that problem."""
    return PROBLEMS[given.pop("which")](**given)


def laplace(given: Record) -> Record:
    def prepare() -> Callable[[], Record]:
        model = model_of(given, prior_of(given))  # compiles, but neither factors nor condenses

        def work() -> Record:
            fit = gb.laplace(posterior_of(given, model, prior_of(given)))
            assert fit.converged
            return {
                "map": fit.law.mean,
                "cost": fit.cost,
                "eigenvalues": fit.eigenvalues,
                "variance": fit.law.variance(),
                "steps": fit.iterations,
                "solver": fit.solver,
                "code": gb.__file__,
            }

        return work

    return timed(prepare, given["repeat"])


def member(given: Record) -> Record:
    """The forward runs of `count` members. The last one is the truth."""
    prior = prior_of(given)
    block = prior.draw(gb.Stream(1), range(given["count"]))
    block[-1] = given["truth"]

    def prepare() -> Callable[[], Record]:
        model = model_of(given, prior)
        return lambda: {"drawdown": model(block)[-1]}

    return timed(prepare, repeat=True)


def error_samples(given: Record) -> Record:
    groups, prior = gb.Groups(MPI.COMM_WORLD), prior_of(given)
    rheology = matern(section_of(given).body, "log_rate_change", mean=0, sd=1.5, range=400)
    joint = gb.Independent(prior, rheology)
    posterior, accurate = posterior_of(given, model_of(given, prior), prior), model_of(given, joint)
    keys = {"samples": given["count"], "stream": gb.Stream(1)}

    def work() -> Record:
        gb.approximation_error(posterior, accurate, joint, groups, **keys)
        return {}

    return timed(lambda: work, repeat=True) if given.get("repeat") else _on_ranks(work)


def ensemble(given: Record) -> Record:
    groups, prior = gb.Groups(MPI.COMM_WORLD), prior_of(given)
    posterior = posterior_of(given, model_of(given, prior), prior)
    return _on_ranks(lambda: gb.gmkf(posterior, groups, stream=gb.Stream(1)))


def _on_ranks(work: Callable[[], object]) -> Record:
    world = MPI.COMM_WORLD
    world.barrier()
    started = time.perf_counter()
    result = timed(lambda: lambda: {"done": work() is not None}, repeat=False)
    world.barrier()
    return result | {"seconds": time.perf_counter() - started} if world.rank == 0 else {}


if __name__ == "__main__":
    serve(problem, laplace, member, error_samples, ensemble)
