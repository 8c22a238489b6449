"""Widgets and plots. Nothing else in labkit imports ipywidgets, anywidget or matplotlib."""

from labkit.core import interrupts

with interrupts.deferred():
    from labkit.views.access import address_plot, heat_map, misses_by_cache, misses_by_tile
    from labkit.views.ceilings import landscape, roofline, tuner
    from labkit.views.charts import chart
    from labkit.views.comparison import compare
    from labkit.views.layout import layout, reshapes
    from labkit.views.listing import diff, source
    from labkit.views.panel import explore
    from labkit.views.plot import COLOURS, grid, subplots, warn
    from labkit.views.profile import profile
    from labkit.views.speed import climb, ladder
    from labkit.views.stepper import stepper
    from labkit.views.styles import colour, label_lines

__all__ = [
    "COLOURS", "address_plot", "chart", "climb", "colour", "compare", "diff", "explore", "grid",
    "heat_map", "label_lines", "ladder", "landscape", "layout", "misses_by_cache", "misses_by_tile",
    "profile", "reshapes", "roofline", "source", "stepper", "subplots", "tuner", "warn",
]  # fmt: skip
