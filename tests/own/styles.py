"""The kernels in `kernels/`, one for each way that tutorials and homework write them, and those
in `features/`, one for each part of CUDA and of plain C."""

import re
from pathlib import Path

import numpy as np

import labkit as lk

FILES, FEATURES = (
    {path.name: path for path in sorted((Path(__file__).parent / folder).iterdir())}
    for folder in ("kernels", "features")
)
MAKERS = {".cu": lk.from_cuda, ".cl": lk.from_opencl, ".c": lk.from_c}


def settings_of(name):
    lines = re.findall(r"// labkit:(.*)", (FILES | FEATURES)[name].read_text("utf-8"))
    return eval(f"dict({','.join(lines)})", {"lk": lk})


def load(name, old="", new="", without=(), **settings):
    """Return the kernel in a file, with `old` replaced by `new`, and with other keywords."""
    text = (path := (FILES | FEATURES)[name]).read_text("utf-8")
    assert old in text
    kept = {key: x for key, x in settings_of(name).items() if key not in without}
    text = text.replace(old, new) if old else text
    return MAKERS[path.suffix](text, name=name, **kept | settings)


def line_with(kernel, words):
    return next(n for n, line in enumerate(kernel.source.split("\n"), 1) if words in line)


def operands(kernel, size):
    """Return A and B with whole numbers, so that every type gives the exact product."""
    (m, n, k), rng = kernel.fit(size), np.random.default_rng(size)
    return [rng.integers(-9, 10, shape).astype(kernel.dtypes[0]) for shape in ((m, k), (k, n))]
