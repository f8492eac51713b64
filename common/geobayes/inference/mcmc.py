"""Markov chains whose acceptance rate does not fall as the mesh is refined.

The proposal, m' = centre + sqrt(1 - step^2) (m - centre) + step * a draw, leaves a Gaussian
`reference` as it is. With the prior as the reference that is preconditioned Crank-Nicolson (pCN).
With the Laplace approximation it allows far longer steps.
"""

from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.parallel.groups import Groups
from geobayes.parallel.members import own_members
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

TARGET_ACCEPTANCE = 0.3
MAX_KEPT = 500  # of each chain
MAX_RHAT = 1.1


@dataclass(frozen=True)
class State:
    parameters: Array
    predicted: Array
    cost: float
    excess: float  # the cost, less the reference's own


@dataclass(frozen=True)
class Chains:
    draws: Array  # by chain, draw and this rank's entry
    costs: Array  # by chain and draw
    law: Ensemble
    fitted: Array  # the mean of the predicted data
    acceptance: Array  # of each chain
    step_sizes: Array
    rhat: float  # the worst among the entries
    effective_size: float  # likewise

    @property
    def converged(self) -> bool:
        return self.rhat < MAX_RHAT


def evaluate(posterior: Posterior, reference: Gaussian, parameters: Array) -> State:
    predicted = posterior.model.predict(parameters)
    departure = parameters - reference.mean
    cost = posterior.cost(parameters, predicted)
    own = reference.layout.dot(departure, reference.precision(departure[None])[0]) / 2
    return State(parameters, predicted, cost, cost - own)


def step(
    posterior: Posterior,
    reference: Gaussian,
    state: State,
    size: float,
    deviation: Array,
    uniform: float,
) -> State:
    """One Metropolis-Hastings step, given a deviation of the reference and a uniform number."""
    proposal = (
        reference.mean
        + np.sqrt(1 - size**2) * (state.parameters - reference.mean)
        + size * deviation
    )
    try:
        candidate = evaluate(posterior, reference, proposal)
    except SolveError:
        return state
    return candidate if np.log(uniform) < state.excess - candidate.excess else state


def mcmc(
    posterior: Posterior,
    reference: Gaussian | None = None,
    groups: Groups | None = None,
    *,
    chains: int = 4,
    length: int = 2000,
    start: Array | None = None,
    step_size: float | None = None,
    stream: Stream,
) -> Chains:
    """Each chain first takes length / 2 further steps, to settle and to tune its step size."""
    law = reference or posterior.tempered_prior
    groups = groups or Groups.single(law.layout.comm)
    warm_up = length // 2
    kept = set(
        (warm_up + np.linspace(0, length - 1, min(length, MAX_KEPT)).round().astype(int)).tolist()
    )

    def run(numbers: range) -> Array:
        keys = stream.child(f"chain {numbers[0]}")
        state = evaluate(posterior, law, law.mean if start is None else start)
        size = step_size or 0.5
        uniforms = keys.child("accept").uniform([0], slice(0, warm_up + length))[0]
        rows, accepted = [], 0
        for first in range(0, warm_up + length, 50):
            counts = range(first, min(first + 50, warm_up + length))
            for count, deviation in zip(counts, law.deviations(keys, counts), strict=True):
                previous = state
                state = step(posterior, law, state, size, deviation, uniforms[count])
                moved = state is not previous
                if count < warm_up and step_size is None:
                    size = min(
                        size * np.exp((moved - TARGET_ACCEPTANCE) / np.sqrt(1 + count / 5)), 1.0
                    )
                accepted += moved and count >= warm_up
                if count in kept:
                    rows.append(
                        np.concatenate([[state.cost, 0, size], state.predicted, state.parameters])
                    )
            bar.update(len(counts))
        table = np.array(rows)
        table[:, 1] = accepted / length
        return table[None]

    with groups.progress_bar(
        "Chains", len(own_members(groups, chains)) * (warm_up + length) or 1
    ) as bar:
        table = groups.deal(chains, run, batch=1)
    notes, predicted, draws = np.split(table, [3, 3 + len(posterior.data)], axis=2)
    members = draws.reshape(chains * len(kept), -1)
    ensemble = Ensemble(
        law.layout, groups, members[own_members(groups, len(members))], np.ones(len(members), bool)
    )
    rhat, effective_size = _diagnose(law.layout.gather(draws))
    return Chains(
        draws,
        notes[..., 0],
        ensemble,
        predicted.mean(axis=(0, 1)),
        notes[:, 0, 1],
        notes[:, -1, 2],
        rhat,
        effective_size,
    )


def _diagnose(draws: Array) -> tuple[float, float]:
    from arviz_stats.base import array_stats

    some = draws[..., np.unique(np.linspace(0, draws.shape[2] - 1, 100).astype(int))]
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(some, chain_axis=0, draw_axis=1)
        size = array_stats.ess(some, chain_axis=0, draw_axis=1)
    return float(np.nan_to_num(rhat, nan=1e9, posinf=1e9).max()), float(np.nan_to_num(size).min())
