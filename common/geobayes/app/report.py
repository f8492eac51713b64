"""report.html: one page that needs no other file."""

import base64
import io
import json
import logging
from importlib import resources
from pathlib import Path

import jinja2

from geobayes.app.study import Chart, Findings


def write_report(path: Path, title: str, findings: Findings) -> None:
    source = resources.files("geobayes.app").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(
        title=title,
        verdict=findings.verdict,
        charts=[(chart, _picture(chart)) for chart in findings.charts],
        tables=findings.figures,
        summary=findings.summary,
        case=json.dumps(findings.summary["case"], indent=2, ensure_ascii=False),
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _picture(chart: Chart) -> str:
    # Matplotlib remarks on its font cache, and on a home folder that it cannot write.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context():
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("axes.formatter", useoffset=False)
        matplotlib.rc("font", size=9)
        figure = Figure(figsize=(9, chart.height), layout="constrained")
        chart.draw(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode()
