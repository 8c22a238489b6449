"""PoCL hides missing barriers and small overruns. Oclgrind reports them, but exits with 0."""

import re
from pathlib import Path

from support import ROOT, oclgrind


def test_every_kernel_is_clean(tmp_path):
    launched, log = oclgrind(
        Path(__file__).with_name("every_kernel.py").read_text(), tmp_path, "--uniform-writes"
    )
    assert log == ""
    written = {
        f"{path.name}:{name}"
        for path in (ROOT / "labkit/opencl/kernels").glob("*.cl")
        for name in re.findall(r"^kernel .*?void (\w+)", path.read_text(), re.M | re.S)
    }
    ran = {re.sub(r".*:pad", "edges.cl:pad", name) for name in launched.split()}
    assert written - ran == {"wgmma.cl:matmul", "warpgroup.cl:matmul"}  # Hopper's instructions


def test_a_missing_barrier_would_be_reported(tmp_path):
    code = """
import numpy as np, labkit as lk
from labkit.opencl import source
head, _, tail = source.read("tiled.cl").rpartition("barrier(CLK_LOCAL_MEM_FENCE);")
source.read = lambda name: head + tail
lk.matmul(np.ones((9, 9), "f4"), np.ones((9, 9), "f4"), kernel="cl.tiled", tile=4)
"""
    assert "data race" in oclgrind(code, tmp_path)[1]
