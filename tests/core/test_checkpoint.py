"""A run stopped at any safe point, and continued on other groups, equals the unbroken one."""

import itertools
import shutil

import numpy as np
import pytest
from mpi4py import MPI

import geobayes as gb
from geobayes.parallel import stopping
from support import TWO_RANKS_AT_MOST, assert_close


@pytest.fixture
def folder(tmp_path, comm):
    return comm.bcast(tmp_path / "checkpoint")


class Problem:
    """A mildly nonlinear model that counts its solves."""

    def __init__(self, groups):
        rng = np.random.default_rng(0)
        self.groups, self.solves = groups, 0
        self.matrix, data = rng.normal(size=(8, 9)), 2 * rng.normal(size=8)
        prior = gb.Diagonal(np.zeros(5), 1, name="m", comm=groups.comm)
        self.joint = gb.Independent(
            prior, gb.Diagonal(np.zeros(4), 0.2, name="a", comm=groups.comm)
        )
        model, self.accurate = (
            gb.FunctionModel(self.solve, law.layout, 8, self.jacobian)
            for law in (prior, self.joint)
        )
        self.posterior = gb.Posterior(model, prior, gb.Diagonal(np.zeros(8), 0.5), data)

    def solve(self, values):
        self.solves += 1
        return self.matrix[:, : len(values)] @ np.sinh(values)

    def jacobian(self, values):
        return self.matrix[:, : len(values)] * np.cosh(values)

    def summary(self, law):
        return law.layout.gather(np.array([law.mean, law.sd()]))

    def laplace(self):
        return self.summary(gb.laplace(self.posterior, self.groups).law)

    def model_error(self):
        arguments = self.posterior, self.accurate, self.joint, self.groups
        return gb.approximation_error(*arguments, samples=70, stream=gb.Stream(1)).errors

    def smoother(self):
        settings = gb.FilterSettings(members=11, form="perturbed", steps=3)
        return self.summary(
            gb.smoother(self.posterior, self.groups, settings, stream=gb.Stream(1)).law
        )

    def filter(self):
        prior = gb.Diagonal(np.ones(3), 0.3, name="x", comm=self.groups.comm)
        system = gb.OdeEvolution(
            lambda x: np.sin(np.roll(x, 1, 1)), prior.layout, np.arange(1, 4), 1
        )
        posterior = gb.Posterior(system, prior, gb.Diagonal(np.zeros(9), 0.1), np.arange(9) / 4 + 1)
        settings = gb.FilterSettings(members=11, steps=2, process_noise=prior.deviations)
        result = gb.gmkf(posterior, self.groups, settings, stream=gb.Stream(1))
        return np.vstack([self.summary(result.law), self.summary(result.states)])

    def mcmc(self):
        result = gb.mcmc(
            self.posterior, None, self.groups, chains=3, length=12, stream=gb.Stream(1)
        )
        return np.append(self.summary(result.law), [result.acceptance, result.step_sizes])

    def calibration(self):
        def solve(posteriors, groups):
            return [gb.Outcome(gb.laplace(posterior, groups).law) for posterior in posteriors]

        pair = gb.ModelPair(self.posterior.model, self.accurate, self.joint)
        arguments = self.posterior, pair, solve, self.groups
        return gb.calibrate(*arguments, trials=3, stream=gb.Stream(1)).squared_error


@TWO_RANKS_AT_MOST
@pytest.mark.parametrize(
    "method", ["laplace", "model_error", "smoother", "filter", "mcmc", "calibration"]
)
def test_a_stopped_run_continues_on_other_groups(groups, folder, monkeypatch, method):
    world = groups.world
    unbroken = Problem(gb.Groups(MPI.COMM_SELF))
    expected = getattr(unbroken, method)()
    monkeypatch.setattr("geobayes.parallel.checkpoint.INTERVAL", 0.0)
    monkeypatch.setattr("geobayes.parallel.checkpoint.MAX_SHARE", np.inf)

    def attempt(size, stop_at):
        calls = itertools.count()

        def is_requested(comm):
            return comm.allreduce(next(calls) >= stop_at, op=MPI.LOR)

        monkeypatch.setattr(stopping, "is_requested", is_requested)
        problem = Problem(gb.Groups(world, size, checkpoint=gb.Checkpoint(folder)))
        return getattr(problem, method)(), problem.solves

    for stop_at in (1, 4, 9) if world.size == 1 else (4,):
        with pytest.raises(stopping.Stopped):
            attempt(groups.comm.size, stop_at)
        result, _ = attempt(world.size // groups.comm.size, np.inf)
        assert_close(result, expected, 1e-9)

        # Nothing that was saved is solved again, but for the point at which a chain stands.
        result, solves = attempt(groups.comm.size, np.inf)
        assert_close(result, expected, 1e-9)
        assert solves <= 3 * (method == "mcmc")
        world.Barrier()
        if world.rank == 0:
            shutil.rmtree(folder)
        world.Barrier()


def test_tasks_that_were_saved_are_not_done_again(groups, folder, monkeypatch):
    def run(done, stop_at):
        def work(tasks):
            done.extend(tasks)
            return np.array(tasks, float)[:, None]

        monkeypatch.setattr(stopping, "is_requested", lambda comm: len(done) >= stop_at)
        record = gb.Checkpoint(folder).record("squares")
        return groups.deal(23, work, batch=2, record=record)

    first, second = [], []
    with pytest.raises(stopping.Stopped):
        run(first, 3)
    assert run(second, np.inf).ravel().tolist() == list(range(23))
    assert sorted(groups.across.allreduce(first + second)) == list(range(23))
