"""Film the stepper for the README:

./run exec python tools/animate.py
"""

import io
import json
from pathlib import Path

import numpy as np
from pages import opened
from PIL import Image

import labkit as lk
from labkit import views


def film() -> list[tuple[Image.Image, int]]:
    """Each frame, and its milliseconds."""
    frames = []
    with opened(views.stepper(lk.trace("cl.tiled", 8, 8, 8, tile=4)), height=580) as page:
        stepper, canvas = page.locator(".labkit-stepper"), page.locator(".matrices")

        def shoot(milliseconds: int) -> None:
            page.evaluate("document.activeElement.blur()")
            frames.append((Image.open(io.BytesIO(page.screenshot())).convert("RGB"), milliseconds))

        # The third group fills its tiles, and multiplies them.
        page.get_by_title("Step", exact=True).fill("50")
        for step in range(12):
            shoot(900 if step < 4 else 550)
            stepper.press("ArrowRight")

        # A click on an element of C follows its work-item, whose terms then gather.
        c = json.loads(canvas.get_attribute("data-grids") or "")["C"]
        canvas.click(position={"x": c["x"] + 2.5 * c["w"], "y": c["y"] + 5.5 * c["h"]})
        page.mouse.move(0, 0)
        shoot(1400)
        for _ in range(13):
            stepper.press("ArrowRight")
            shoot(500)
        shoot(2200)
    return frames


if __name__ == "__main__":
    pictures, durations = zip(*film(), strict=True)
    # One palette for all frames, so that the file keeps only what changes between them.
    sheet = Image.fromarray(np.vstack(pictures[::4]))
    palette = sheet.quantize(255, Image.Quantize.MEDIANCUT)
    first, *rest = (x.quantize(palette=palette, dither=Image.Dither.NONE) for x in pictures)
    path = Path(__file__).parent.parent / "docs" / "stepper.gif"
    first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)
