"""What a posterior says of another model's output."""

import numpy as np

from geobayes.arrays import Array
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.model import Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream

# They give an sd to 7 %, which is enough to draw a band.
DRAWS = 100


def predict(
    model: Model, law: Gaussian | Ensemble, groups: Groups, stream: Stream
) -> tuple[Array, Array]:
    """The output's centre and sd: over the members, or linearised at a Gaussian's mean."""
    if isinstance(law, Ensemble):
        outputs = law.map(model)
        return outputs.mean(axis=0), outputs.std(axis=0, ddof=1)
    linearization = groups.attempt(lambda: model.linearize(law.mean))
    size = law.layout.size
    if size <= DRAWS:  # then the exact answer costs less
        identity = law.layout.local(np.eye(size))
        variance = (linearization.jvp(identity) * linearization.jvp(law.covariance(identity))).sum(
            axis=0
        )
        return linearization.value, np.sqrt(np.maximum(variance, 0.0))
    changes = groups.deal(
        DRAWS, lambda draws: linearization.jvp(law.deviations(stream, draws)), batch=25
    )
    return linearization.value, np.sqrt(np.mean(changes**2, axis=0))
