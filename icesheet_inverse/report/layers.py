"""The layers of an ice run's GeoTIFFs and of its fields.nc."""

from collections.abc import Mapping

import numpy as np

from geobayes.io.geo.geotiff import Layer, MapLayers
from geobayes.report.output import MeshFields
from icesheet_inverse.model.flow import IceFlow

# By their names in result.h5: the title and the unit of each field that is taken as it is.
_PLAIN = {
    "rate_factor_sd_log": ("sd of the natural logarithm of the rate factor", ""),
    "driving_stress": ("driving stress", "kPa"),
    "sliding_speed": ("sliding speed", "m/a"),
    "sliding_speed_sd": ("sd of the sliding speed", "m/a"),
    "surface_speed": ("surface speed of the flow alone", "m/a"),
    "thickness_sd_log": ("sd of the natural logarithm of the thickness", ""),
}
_DRAGS = {"basal_drag": "basal drag", "basal_drag_sd": "sd of the basal drag"}


def map_layers(glacier: IceFlow, meshes: Mapping[str, MeshFields]) -> MapLayers | None:
    """None for a flowline that has no place on a map. One that has is drawn as a ribbon."""
    ice, bed = glacier.ice, meshes["bed"].fields
    if ice.track:
        points, triangles = ice.track.ribbon(ice.bed.points[:, 0], ice.thickness.max() / 2)
    elif ice.footprint.dimension == 2:
        points, triangles = ice.footprint.points, ice.covered_cells
    else:
        return None

    fields, tiffs = {}, {}
    if "beta_mean" in bed:
        fields["beta_mean"] = Layer(
            "beta: ln of Pa a/m", "", bed["beta_mean"], shown=ice.grounding, draws="bed/beta_draws"
        )
        fields["beta_sd"] = Layer("sd of beta", "", bed["beta_sd"], shown=ice.grounding)
    if "rate_factor" in bed:
        fields["rate_factor"] = Layer(
            "rate factor, through the ice",
            f"Pa^-{glacier.glen_n:g}/a",
            np.log(bed["rate_factor"]),
            exponentiate=True,
            draws="bed/log_rate_factor_draws",
        )
    for name in [name for name in _DRAGS if name in bed]:
        drag = ice.past_grounding_line(bed[name])
        fields[name] = Layer(_DRAGS[name], "kPa", drag, shown=ice.grounding, hidden=0.0)
    grounded = np.zeros(len(ice.base))
    fields["afloat"] = Layer("1 where ice floats", "", grounded, shown=ice.grounding, hidden=1.0)
    fields |= {name: Layer(*words, bed[name]) for name, words in _PLAIN.items() if name in bed}
    fields["thickness"] = Layer("thickness", "m", bed["thickness"], draws="bed/thickness_draws")
    if "beta_mean" in bed:
        names = {
            "posterior_mean": "beta_mean",
            "posterior_sd": "beta_sd",
            "basal_drag": "basal_drag",
        }
        tiffs = {f"{file}.tif": fields[name] for file, name in names.items()}
    return MapLayers(points, triangles, tiffs, fields=fields)
