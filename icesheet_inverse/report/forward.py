"""A forward run: one solve, which serves the report and the predictions."""

from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array
from geobayes.report.output import RunOutput
from icesheet_inverse.case.laws import require_held
from icesheet_inverse.model.quadrature import Quadrature
from icesheet_inverse.model.sensors import Sensors
from icesheet_inverse.physics import needs_pressure
from icesheet_inverse.report.output import Reporter


def forward_run(
    reporter: Reporter, sensors: Sensors, *, is_beta: bool
) -> Callable[[], tuple[RunOutput, Array]]:
    """Compiles it, and returns the solve. That gives the output, and what the sensors read.

    `is_beta` says whether beta is linear between the nodes, rather than the drag coefficient.
    """
    glacier, ice, stated = reporter.glacier, reporter.ice, reporter.stated_drag_coefficient
    coefficient = np.zeros(ice.bed.size) if stated is None else stated
    quadrature = Quadrature.of(ice, sensors)
    points = np.vstack([reporter.points, quadrature.points])
    to_places = ice.footprint.interpolation(quadrature.drag_places)
    if is_beta:
        solve = glacier.velocity_solver(points, None, np.log(coefficient))
        beta = to_places @ np.log(coefficient[ice.bed.node_of_vertex])
    else:
        solve = glacier.velocity_solver(points, coefficient, None)
        beta = np.log((to_places @ coefficient[ice.bed.node_of_vertex]).clip(1e-30))

    def run() -> tuple[RunOutput, Array]:
        velocity, at_sensors = np.split(solve(), [len(reporter.points)])
        if needs_pressure(glacier.sliding_law):
            require_held(velocity)
        values = glacier.read(sensors, quadrature, at_sensors, beta)
        values[glacier.frozen & (sensors.quantity == "basal_drag")] = np.nan  # no law gives it
        return reporter.of_forward_run(velocity), values

    return run
