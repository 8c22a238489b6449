"""Time the stepper's steps in Chromium, for docs/performance.md:

./run exec python tools/step_time.py
"""

import time

import numpy as np
from pages import opened

import labkit as lk
from labkit import views

TRACES: dict[str, tuple[tuple[int, int, int], dict]] = {
    "cpu.naive": ((16, 16, 16), {}),
    "cpu.panels": ((16, 16, 16), {}),
    "cl.tiled": ((16, 16, 16), {}),
    "cl.register": ((128, 128, 16), {"tile": 128, "per_item": 8, "depth": 8}),
}
#: From the key to the end of the layout and the painting that it causes, at 200 places in a trace.
_STEPS = """async () => {
    const stepper = document.querySelector(".labkit-stepper");
    const slider = stepper.querySelector("input");
    const frame = () => new Promise(requestAnimationFrame), times = [];
    const painted = () => new Promise((done) => setTimeout(done));
    for (let i = 0; i < 200; i++) {
        slider.value = Math.floor((i * slider.max) / 200);
        slider.dispatchEvent(new Event("input"));
        await frame(), await frame();
        const start = performance.now();
        stepper.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
        await painted();
        times.push(performance.now() - start);
    }
    return times;
}"""

if __name__ == "__main__":
    print("| Trace | Making the stepper | A step: median | 95th percentile |\n|---|---|---|---|")
    for kernel, (size, settings) in TRACES.items():
        views.stepper(lk.trace(kernel, 1, 1, 1, **settings))  # compiles it
        start = time.perf_counter()
        view = views.stepper(lk.trace(kernel, *size, **settings))
        seconds = time.perf_counter() - start
        with opened(view) as page:
            median, high = np.percentile(page.evaluate(_STEPS), [50, 95])
        name = " × ".join(map(str, size)) + (", one tile" if settings else "")
        print(f"| `{kernel}`, {name} | {seconds:.1f} s | {median:.0f} ms | {high:.0f} ms |")
