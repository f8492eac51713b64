"""The filter against the scores published with DAPPER (P. Raanes et al.)."""

import numpy as np
import pytest

import geobayes as gb
from geobayes.ode import OdeEvolution


def lorenz63(state):
    x, y, z = state.T
    return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=-1)


def lorenz96(x):
    return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + 8


@pytest.mark.parametrize(
    ("tendency", "start", "step", "gap", "variance", "settings", "published"),
    [
        (lorenz63, [1.509, -1.531, 25.46], 0.01, 25, 2, ("perturbed", 100, 1.01), 0.56),
        (lorenz96, np.eye(40)[0], 0.05, 1, 1, ("perturbed", 40, 1.06), 0.22),
        (lorenz96, np.eye(40)[0], 0.05, 1, 1, ("square-root", 24, 1.013), 0.18),
    ],
)
@pytest.mark.slow
def test_time_mean_error_of_the_analysis(tendency, start, step, gap, variance, settings, published):
    cycles, (form, members, inflation) = 2400, settings
    prior = gb.Diagonal(start, np.sqrt(2 if gap > 1 else 1e-3), name="state")
    system = OdeEvolution(tendency, prior.layout, step * gap * np.arange(1, cycles + 1), step)
    truth = system.predict(prior.draw(gb.Stream(0), [0])[0])
    noise = gb.Diagonal(np.zeros(len(truth)), np.sqrt(variance))
    errors = []
    gb.gmkf(
        gb.Posterior(system, prior, noise, truth + noise.draw(gb.Stream(1), [0])[0]),
        settings=gb.FilterSettings(
            members, form, windows=None, steps=1, inflation=inflation, final_run=False
        ),
        stream=gb.Stream(2),
        watch=lambda data, _, states: errors.append(
            np.sqrt(np.mean((states.mean - truth[data]) ** 2))
        ),
    )
    print(f"{np.mean(errors[400:]):.3f}, published {published}")
    assert np.mean(errors[400:]) == pytest.approx(published, rel=0.1)
