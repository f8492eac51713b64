"""Noise with smooth errors in it that are fields on a mesh, so that any number of readings fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, SparseForm
from geobayes.parallel.streams import Stream

# A matrix E from a field's nodes to the outputs, and the field's law, whole on every rank.
type ErrorField = tuple[sparse.csr_array, Gaussian]


def field_covariance(fields: Sequence[ErrorField], block: Array) -> Array:
    """The sum of E C E' times each row."""
    return sum((law.covariance(block @ e) @ e.T for e, law in fields), np.zeros(block.shape))


def field_draws(fields: Sequence[ErrorField], stream: Stream, members: Sequence[int]) -> Array:
    draws = [
        law.deviations(stream.child(f"field {number}"), members) @ e.T
        for number, (e, law) in enumerate(fields)
    ]
    return np.sum(draws, axis=0)


def factor(matrix: sparse.sparray) -> SuperLU:
    """Of a matrix with a symmetric pattern, and a diagonal that mostly serves for pivots."""
    columns = sparse.csc_array(matrix)
    entries = columns.data, columns.indices.astype(np.intc), columns.indptr.astype(np.intc)
    return splu(sparse.csc_array(entries, matrix.shape), "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3)


class NoiseWithFields(Gaussian):
    """The `base` noise N plus some `fields`. All must have a `sparse_form`."""

    def __init__(self, base: Gaussian, fields: Sequence[ErrorField]) -> None:
        self.layout, self.mean, self._base, self._fields = base.layout, base.mean, base, fields

    def covariance(self, block: Array) -> Array:
        return self._base.covariance(block) + field_covariance(self._fields, block)

    def precision(self, block: Array) -> Array:
        """N^-1 times what is left of each row, when the fields are fitted to it."""
        loading, system = self._fitting
        loads = np.pad(self._base.precision(block) @ loading, [(0, 0), (loading.shape[1], 0)])
        fields = system.solve(loads.T)[: loading.shape[1]]
        return self._base.precision(block - (loading @ fields).T)

    def variance(self) -> Array:
        """A little too large between the nodes."""
        return self._base.variance() + sum((abs(e) @ law.sd()) ** 2 for e, law in self._fields)

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return self._base.deviations(stream, members) + field_draws(self._fields, stream, members)

    def sparse_form(self) -> SparseForm:
        form = self._base.sparse_form()
        assert form is not None
        return replace(form, shared=(*form.shared, *self._fields))

    @cached_property
    def _fitting(self) -> tuple[sparse.csr_array, SuperLU]:
        """E, and a matrix that solves with E' N^-1 E + R' M^-1 R, for loads in its second half."""
        noise = self.sparse_form()
        forms = [form for _, law in self._fields if (form := law.sparse_form())]
        loading = sparse.hstack([e for e, _ in self._fields], "csr")
        white = sparse.diags_array(noise.mass.diagonal() ** -0.5) @ noise.root @ loading
        root = sparse.block_diag([form.root for form in forms])
        mass = sparse.block_diag([form.mass for form in forms])
        # The multipliers' rows come first, which puts R on the diagonal.
        system = sparse.block_array([[root, -mass], [white.T @ white, root.T]])
        return loading, factor(system)
