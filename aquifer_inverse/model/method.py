"""What an aquifer's model asks of a way to solve its residual in time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from aquifer_inverse.model.aquifer import Aquifer
from geobayes import Linearization
from geobayes.arrays import Array, Indices


class Method(ABC):
    """For one vector of parameters at a time.

    A state has a row for each of the `carried` runs (see `forcing`), with this rank's slice of the
    stack's dofs. Data leave out the offsets of their Observation.
    """

    aquifer: Aquifer
    carried: Indices

    @abstractmethod
    def predict(self, parameters: Array) -> Array: ...

    @abstractmethod
    def linearize(self, parameters: Array) -> Linearization: ...

    @abstractmethod
    def initial_state(self, parameters: Array) -> Array: ...

    @abstractmethod
    def advance(
        self, state: Array, parameters: Array, t0: float, t1: float, data: slice
    ) -> tuple[Array, Array]:
        """The state at t1, and these data, which are read by then."""

    @abstractmethod
    def history(self, parameters: Array, times: Array) -> tuple[Array, list[Iterator[float]]]:
        """A row like a state's for each of these times and all runs; and moments for budgets.

        The moments come for the background, and then for the whole head in each test. Each sets
        the aquifer's Functions, and gives its weight in the integral up to the last time, in d.
        """
