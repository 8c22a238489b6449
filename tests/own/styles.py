"""The kernels in `kernels/`: one for each way that tutorials and homework write them."""

import re
from pathlib import Path

import numpy as np

import labkit as lk

FILES = {path.name: path for path in sorted((Path(__file__).parent / "kernels").iterdir())}


def settings_of(name):
    lines = re.findall(r"// labkit:(.*)", FILES[name].read_text("utf-8"))
    return eval(f"dict({','.join(lines)})", {"lk": lk})


def load(name, old="", new="", without=(), **settings):
    """With one edit of its text, and other keywords."""
    text = FILES[name].read_text("utf-8")
    assert old in text
    kept = {key: x for key, x in settings_of(name).items() if key not in without}
    make = lk.from_cuda if name.endswith(".cu") else lk.from_opencl
    return make(text.replace(old, new) if old else text, name=name, **kept | settings)


def line_with(kernel, words):
    return next(n for n, line in enumerate(kernel.source.split("\n"), 1) if words in line)


def operands(kernel, size):
    """Whole numbers, so that every type gives the exact product."""
    (m, n, k), rng = kernel.fit(size), np.random.default_rng(size)
    return [rng.integers(-9, 10, shape).astype(kernel.dtypes[0]) for shape in ((m, k), (k, n))]
