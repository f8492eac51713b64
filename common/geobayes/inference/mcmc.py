"""Markov chains whose acceptance rate does not fall as the mesh is refined.

The proposal is m' = c + sqrt(1 - beta^2) (m - c) + beta xi. Here c is the mean of a Gaussian
`reference`, xi a draw of its deviations, and beta the step size, between 0 and 1. The proposal
leaves the reference as it is. With the prior as the reference it is preconditioned Crank-Nicolson
(pCN; Cotter et al. 2013). With the Laplace approximation it allows far longer steps (Pinski et al.
2015).
"""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.parallel.checkpoint import Vectors
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout, own_slice, sum_over
from geobayes.parallel.members import own_members
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

TARGET_ACCEPTANCE = 0.3  # near a random walk's best rate, 0.234 (Roberts et al. 1997)
MAX_RHAT = 1.1  # the customary limit (Gelman et al. 2013)
START_SPREAD = 2.0  # in sds. R-hat needs starts wider than the posterior (Gelman and Rubin 1992)
FIELD_ENTRIES = 100  # of each field, that the diagnostics cover


@dataclass(frozen=True)
class State:
    parameters: Array
    predicted: Array
    cost: float
    potential: float  # Phi: minus the log of the posterior's density relative to the reference


@dataclass(frozen=True)
class Chains:
    """The result of `mcmc`. Each chain keeps up to 500 evenly spaced draws, after its warm-up.

    Attributes:
        draws: The parameters, by chain, draw and this rank's entry.
        costs: `Posterior.cost`, by chain and draw.
        law: The draws of all chains, as an `Ensemble`.
        predicted: A row of data for each of those.
        acceptance: The share of its proposals that each chain accepted, after its warm-up.
        step_sizes: The last step size of each chain.
        rhats: R-hat (Vehtari et al. 2021), which is near 1 where the chains agree. By part: for
            every single value, and for up to 100 entries of a field.
        effective_sizes: Likewise, the number of independent draws that the kept ones are worth.
    """

    draws: Array
    costs: Array
    law: Ensemble
    predicted: Array
    acceptance: Array
    step_sizes: Array
    rhats: dict[str, Array]
    effective_sizes: dict[str, Array]

    @property
    def fitted(self) -> Array:
        """The mean of `predicted` over the draws."""
        return self.predicted.mean(axis=0)

    @property
    def rhat(self) -> float:
        """The largest of `rhats`."""
        return float(max(values.max() for values in self.rhats.values()))

    @property
    def effective_size(self) -> float:
        """The smallest of `effective_sizes`."""
        return float(min(values.min() for values in self.effective_sizes.values()))

    @property
    def converged(self) -> bool:
        """Whether `rhat` is under 1.1."""
        return self.rhat < MAX_RHAT


@dataclass
class _Chain:
    """All that a chain needs to go on."""

    position: Array
    beta: float  # the step size
    steps: int = 0
    accepted: int = 0
    draws: list[Array] = field(default_factory=list)
    notes: list[Array] = field(default_factory=list)  # for each draw: cost, acceptance, beta, data

    def saved(self, layout: Layout) -> dict[str, Any]:
        points = Vectors(layout, np.array([self.position, *self.draws]))
        counts = [self.steps, self.accepted]
        return {"points": points, "size": self.beta, "counts": counts, "notes": self.notes}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "_Chain":
        (position, *draws), (steps, accepted) = saved["points"], saved["counts"].tolist()
        return cls(position, saved["size"], steps, accepted, draws, list(saved["notes"]))


def kept_draws(chains: int, length: int, parameters: int) -> int:
    """Of each chain. Every group gets them all, so a large field keeps fewer."""
    return min(length, int(np.clip(2e7 // (chains * parameters), 50, 500)))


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
    beta: float,
    deviation: Array,
    uniform: float,
) -> State:
    """One Metropolis-Hastings step, given a deviation of the reference and a uniform number."""
    departure = state.parameters - reference.mean
    proposal = reference.mean + np.sqrt(1 - beta**2) * departure + beta * deviation
    try:
        candidate = evaluate(posterior, reference, proposal)
    except SolveError:
        return state
    return candidate if np.log(uniform) < state.potential - candidate.potential else state


def mcmc(
    posterior: Posterior,
    reference: Gaussian | None = None,
    groups: Groups | None = None,
    *,
    chains: int = 4,
    length: int = 2000,
    start: Gaussian | Array | None = None,
    step_size: float | None = None,
    stream: Stream,
) -> Chains:
    """Samples the posterior by preconditioned Crank-Nicolson chains (Cotter et al. 2013).

    Args:
        posterior: The problem. A proposal at which its model has no solution is rejected.
        reference: The Gaussian that shapes the proposals. By default, the prior. The `law` of a
            `Laplace` allows far longer steps.
        groups: They share the chains.
        chains: Their number.
        length: The steps of each chain, at one solve a step. Half as many again come first, as a
            warm-up.
        start: The chains start apart, at draws from this Gaussian with its sd doubled. By default
            it is `reference`; with neither, they start at draws from the prior. If it is a vector,
            all start there, and R-hat can miss a fault.
        step_size: Above 0 and at most 1. By default, the warm-up tunes it toward an acceptance of
            0.3.
        stream: For the starts and the proposals.

    Returns:
        `Chains`. Check its `converged`.
    """
    law = reference or posterior.tempered_prior
    around = reference if start is None else start
    if isinstance(around, Gaussian):
        around = around.scaled(START_SPREAD**2)
    groups = groups or Groups.single(law.layout.comm)
    warm_up = length // 2
    steps = np.linspace(0, length - 1, kept_draws(chains, length, law.layout.size))
    kept = set((warm_up + steps.round().astype(int)).tolist())

    records, layout = groups.checkpoint.record("chain"), law.layout
    resumed: list[int] = []

    def run(numbers: range) -> Array:
        keys, record = stream.child(f"chain {numbers[0]}"), records.part(str(numbers[0]))
        alone = Groups.single(groups.comm)
        uniforms = keys.child("accept").uniform([0], slice(0, warm_up + length))[0]
        if saved := record.load(alone, points=layout):
            chain = _Chain.restored(saved)
            resumed.append(chain.steps)
            bar.update(chain.steps)
        else:
            first_point = _first_point(posterior, law if around is None else around, keys)
            chain = _Chain(first_point, step_size or 0.5)
        state = evaluate(posterior, law, chain.position)

        for first in range(chain.steps, warm_up + length, 50):
            counts = range(first, min(first + 50, warm_up + length))
            for count, deviation in zip(counts, law.deviations(keys, counts), strict=True):
                previous = state
                state = step(posterior, law, state, chain.beta, deviation, uniforms[count])
                moved = state is not previous
                if count < warm_up and step_size is None:
                    gain = np.exp((moved - TARGET_ACCEPTANCE) / np.sqrt(1 + count / 5))
                    chain.beta = min(chain.beta * gain, 1.0)
                chain.position, chain.steps = state.parameters, count + 1
                chain.accepted += moved and count >= warm_up
                if count in kept:
                    chain.notes.append(np.append([state.cost, 0, chain.beta], state.predicted))
                    chain.draws.append(state.parameters)
                is_last = chain.steps == warm_up + length
                record.offer(alone, lambda: chain.saved(layout), last=is_last)
            bar.update(len(counts))
        table = np.hstack([chain.notes, chain.draws])
        table[:, 1] = chain.accepted / length
        return table[None]

    own_steps = len(own_members(groups, chains)) * (warm_up + length)
    with groups.progress_bar("Chains", own_steps or 1) as bar:
        table = groups.deal(chains, run, batch=1)
    groups.checkpoint.resumed["samples"] += groups.across.allreduce(sum(resumed))
    notes, predicted, draws = np.split(table, [3, 3 + len(posterior.data)], axis=2)
    members = draws.reshape(chains * len(kept), -1)
    own = members[own_members(groups, len(members))]
    ensemble = Ensemble(layout, groups, own, np.ones(len(members), bool))
    costs, acceptance, step_sizes = notes[..., 0], notes[:, 0, 1], notes[:, -1, 2]
    data = predicted.reshape(len(members), -1)
    return Chains(draws, costs, ensemble, data, acceptance, step_sizes, *_diagnose(layout, draws))


def _first_point(posterior: Posterior, around: Gaussian | Array, stream: Stream) -> Array:
    """A draw, moved toward its law's mean until the model has a solution there."""
    if not isinstance(around, Gaussian):
        return around
    (deviation,) = around.deviations(stream.child("start"), [0])
    for share in 0.5 ** np.arange(10):
        point = around.mean + share * deviation
        with contextlib.suppress(SolveError), np.errstate(over="ignore"):
            if np.isfinite(posterior.cost(point, posterior.model.predict(point))):
                return point
    return around.mean


def _diagnose(layout: Layout, draws: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    """R-hat and the effective size, by part (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats

    rhats, sizes = {}, {}
    for part, block in zip(layout.parts, layout.split(draws).values(), strict=True):
        count = part.size if part.coordinates is None else min(part.size, FIELD_ENTRIES)
        chosen = np.linspace(0, part.size - 1, count).round().astype(int)
        own = np.arange(part.size)[own_slice(part.size, layout.comm)]
        some = np.zeros((*draws.shape[:2], count))
        some[..., np.isin(chosen, own)] = block[..., np.isin(own, chosen)]
        some = sum_over(layout.comm, some)
        with np.errstate(all="ignore"):
            rhat = array_stats.rhat(some, chain_axis=0, draw_axis=1)
            size = array_stats.ess(some, chain_axis=0, draw_axis=1)
        rhats[part.name] = np.nan_to_num(rhat, nan=1e9, posinf=1e9)
        sizes[part.name] = np.nan_to_num(size)
    return rhats, sizes
