"""From a plot's summary to its image."""

import matplotlib.style

from duckmine.plan.call import Call
from duckmine.plots import bars, cloud, dendrogram, distributions, heatmap, lines, scatter, style, tree
from duckmine.plots.canvas import Canvas
from duckmine.runtime.forking import process_lock
from duckmine.runtime.lazy import pa

_PAINTERS = {
    "plot_histogram": distributions.draw_histogram,
    "plot_box": distributions.draw_boxes,
    "plot_bar": bars.draw_bars,
    "plot_heatmap": heatmap.draw_heatmap,
    "plot_scatter": scatter.draw_scatter,
    "plot_line": lines.draw_lines,
    "plot_curve": lines.draw_curves,
    "plot_dendrogram": dendrogram.draw_dendrogram,
    "plot_tree": tree.draw_tree,
    "plot_wordcloud": cloud.draw_cloud,
}

# matplotlib takes its settings from one global table, so plots take turns, and each puts the user's settings back.
_turn = process_lock()


def render(call: Call, marks: pa.Table, missing: int, not_positive: int) -> bytes:
    """`marks` come in any order, and the two counts are of rows that were left out."""
    marks = marks.sort_by([(field.name, "ascending") for field in marks.schema if not pa.types.is_nested(field.type)])
    with _turn, matplotlib.style.context(["default", style.settings()]):
        canvas = Canvas(call, marks)
        _PAINTERS[call.function](canvas)
        for count, reason in ((missing, "a missing value"), (not_positive, "zero or less on a log axis")):
            if count:
                canvas.notes.append(f"Left out for {reason}: {count:,} {'row' if count == 1 else 'rows'}.")
        return canvas.image()
