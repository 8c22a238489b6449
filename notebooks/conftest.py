"""Makes `pytest --nbval notebooks` strict, with no further flags."""

import os
from pathlib import Path


def pytest_configure(config):
    config.option.nbval_sanitize_with = str(Path(__file__).with_name("masks.cfg"))
    os.environ["LABKIT_QUIET"] = "1"  # a progress bar appears or not with the machine's speed


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        # The coloured copy of a source listing changes with Pygments. Its plain text is compared.
        collector.skip_compare += ("text/html",)
