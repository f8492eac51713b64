"""What the verdict says of the mesh's error."""

from dataclasses import dataclass

from geobayes.report.output import RunOutput

SMALL_IN_SDS, SMALL_SHARE = 0.5, 0.01  # an RMS error is small beside the noise, or else the signal
# Shares of the signal past which an error fails the run: on a default mesh; and on the user's own,
# in an inversion, which allows for the error.
MAX_SHARE_OF_DEFAULT, MAX_SHARE_COUNTED = 0.1, 0.5


@dataclass(frozen=True)
class MeshReport:
    """Attributes:
    size: The RMS error at the readings, in sds of the noise or in percent of the signal. None if
        it could not be measured.
    share: The same, as a share of the signal.
    has_sigma: Whether a noise is stated.
    refinements: How often the first mesh was refined.
    is_default: Whether the case leaves the mesh to us.
    advice: How to get a finer one.
    """

    size: float | None
    share: float
    has_sigma: bool
    refinements: int
    is_default: bool
    advice: str


def add_mesh_error(output: RunOutput, mesh: MeshReport | None, *, is_counted: bool) -> None:
    """`is_counted` says whether the results are corrected for the error, as an inversion's are."""
    output.summary["mesh_error"] = mesh and mesh.size
    if mesh is None:
        return
    if mesh.size is None:
        output.say("note", "The mesh's error is not known: a second mesh could not be solved.")
        return
    output.summary["mesh_refinements"] = mesh.refinements
    refined = (
        f"The mesh was refined {mesh.refinements} time(s). Its"
        if mesh.refinements
        else "The mesh's"
    )
    unit = "sds of the noise" if mesh.has_sigma else "% of the signal"
    sentence = f"{refined} error is {mesh.size:.2g} {unit}, RMS."
    limit = MAX_SHARE_OF_DEFAULT if mesh.is_default else MAX_SHARE_COUNTED
    if mesh.size < (SMALL_IN_SDS if mesh.has_sigma else 100 * SMALL_SHARE):
        output.say("good", sentence)
    elif mesh.share > limit and mesh.size > 2 and (mesh.is_default or is_counted):
        output.say("bad", f"{sentence} That is too much to allow for. {mesh.advice}")
    else:
        counted = "The results allow for it." if is_counted else "The values here include it."
        output.say("note", f"{sentence} {counted} {mesh.advice}")
