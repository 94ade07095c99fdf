"""A picture of the buckets and their gaps: single prompts on the left, decodes on the right."""

from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from kvspec.buckets.search.audit import Audit, PhaseAudit
from kvspec.buckets.spec.shapes import Shape

_MANY = 2000
"""More marks than this are drawn as pixels, which keeps a vector file small."""


def plotted(audit: Audit, suffix: str) -> bytes:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    left.set(title="Single prompts", xlabel="context blocks", ylabel="query tokens")
    right.set(title="Decodes", xlabel="sequences", ylabel="blocks")
    _draw(left, audit["prompt"], "blocks", "query")
    _draw(right, audit["decode"], "sequences", "blocks")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(image := BytesIO(), format=suffix.lower().removeprefix("."), dpi=130)
    return image.getvalue()


def _draw(axes: Any, audit: PhaseAudit, across: str, up: str) -> None:
    def column(shapes: list[Shape], field: str) -> list[int]:
        return [getattr(shape, field) for shape in shapes if across == "sequences" or shape.sequences == 1]

    firsts, lasts = [gap.first for gap in audit.gaps], [gap.last for gap in audit.gaps]
    ends = column(firsts, across), column(firsts, up), column(lasts, up)
    axes.vlines(*ends, color="#d55e00", linewidth=3, capstyle="projecting", label="uncovered shapes", zorder=3)
    many, used = len(audit.buckets) > _MANY, sorted(set(audit.buckets).difference(audit.unused))
    for shapes, marker, colour, label in (
        (used, "o", "#0072b2", "bucket"),
        (audit.unused, "x", "grey", "unused bucket"),
    ):
        style = {"color": colour, "label": label, "markersize": 1 if many else 4, "rasterized": many}
        axes.plot(column(shapes, across), column(shapes, up), marker, **style)
