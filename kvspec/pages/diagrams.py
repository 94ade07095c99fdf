"""A state machine as a picture: its phases in a row, with arcs forward above them and back below."""

from collections.abc import Iterable, Sequence
from io import StringIO
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from kvspec.pages.lifecycles import Transition

_LOOKS: dict[str, tuple[str, Any, float]] = {
    "add": ("#007a59", ":", 0.45),
    "step": ("#0062a3", "-", 0.45),
    "abort": ("#b84e00", "--", 0.62),
}
"""Each event's colour, line and bend."""


def diagram(phases: Sequence[str], transitions: Iterable[Transition]) -> str:
    figure = Figure(figsize=(10, 4.6))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, len(phases) - 0.5), ylim=(-0.55, 1), frameon=False)
    axes.set_axis_off()
    for place, phase in enumerate(phases):
        axes.text(place, 0, phase, ha="center", va="center", size=13, bbox={"boxstyle": "round", "facecolor": "white"})
    for old, event, new in sorted(transitions):
        start, end = phases.index(old), phases.index(new)
        colour, line, bend = _LOOKS[event]
        # An arc leaves and lands the further from the middle of a box the shorter it is, which keeps the heads apart.
        inset, edge = 0.3 / (end - start) * (0.45 / bend) ** 3, 0.055 if end > start else -0.055
        ends, arc = ((start + inset, edge), (end - inset, edge)), f"arc3,rad={-bend}"
        arrow = FancyArrowPatch(*ends, arrowstyle="-|>", connectionstyle=arc, mutation_scale=16, color=colour, ls=line)
        axes.add_patch(arrow)
    figure.legend([Line2D([], [], color=colour, linestyle=line) for colour, line, _ in _LOOKS.values()], list(_LOOKS))
    with rc_context({"svg.hashsalt": "kvspec"}), StringIO() as picture:
        figure.savefig(picture, format="svg", metadata={"Date": None})
        return picture.getvalue()
