"""A reading that is an integral of the state, such as the flow through a river's bed."""

import dolfinx
import ufl
from scipy import sparse

from geobayes.fem.forms import LocalVector, compile_form


class Integral:
    """Over this rank's cells, with the Functions as they stand."""

    def __init__(self, form: ufl.Form, state: dolfinx.fem.Function) -> None:
        self._form = compile_form(form)
        self._derivative = LocalVector(ufl.derivative(form, state))

    def value(self) -> float:
        return float(dolfinx.fem.assemble_scalar(self._form))

    def slope(self) -> sparse.csr_array:
        """One row: the derivative by each dof."""
        return sparse.csr_array(self._derivative.assemble()[None])
