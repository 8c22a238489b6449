"""A real JupyterLab, started as a learner starts it, and Chromium to drive it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import nbformat
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
_KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"
expect.set_options(timeout=120_000)


@contextmanager
def jupyterlab(folder, python=sys.executable, plain=False, **env):
    """Yields a Lab on folder/course, which `labkit lab` fills with the lessons.

    A `plain` one is started by Jupyter's own command, and has subshells turned off.
    """
    own = {
        f"JUPYTER{name}_DIR": str(folder / name)
        for name in ("_RUNTIME", "_CONFIG", "LAB_SETTINGS", "LAB_WORKSPACES")
    }
    options = [
        "--no-browser", "--allow-root", "--port=0", "--ip=127.0.0.1", "--expose-app-in-browser",
        f"--IdentityProvider.token={secrets.token_hex()}", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]  # fmt: skip
    write_settings(folder / "LAB_SETTINGS", plain)
    with open(folder / "server.log", "w") as log:
        (folder / "course").mkdir(exist_ok=True)
        program = ["jupyterlab"] if plain else ["labkit", "lab"]
        command = [python, "-m", *program, folder / "course", *options]
        server = subprocess.Popen(
            command, env=os.environ | own | env, cwd=folder, stdout=log, stderr=log
        )
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            yield Lab(browser, folder / "course", _wait_for(server, folder))
            browser.close()
    finally:
        server.terminate()
        server.wait(60)


def write_settings(folder, plain=False):
    settings = folder / "@jupyterlab"
    for name, values in {
        "notebook-extension/tracker": {"windowingMode": "none"},  # so that every cell is drawn
        "apputils-extension/kernels-settings": {"commsOverSubshells": "disabled"} if plain else {},
        "apputils-extension/notification": {"fetchNews": "false"},
    }.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))


def _wait_for(server, folder):
    for _ in range(600):
        log = (folder / "server.log").read_text()
        assert server.poll() is None, log
        if "is running at" in log:
            return json.loads((folder / "_RUNTIME" / f"jpserver-{server.pid}.json").read_text())
        time.sleep(0.2)
    raise TimeoutError(log)


class Lab:
    def __init__(self, browser, folder, server):
        self.browser, self.folder, self.server, self.page = browser, folder, server, None

    def open(self, name="", height=1100):
        """Without a name, whatever the server opens first."""
        self.close()
        self.name = name
        self.page = self.browser.new_page(viewport={"width": 1280, "height": height})
        self.page.set_default_timeout(180_000)
        self.errors, self.fetched = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("console", lambda x: "[anywidget]" in x.text and self.errors.append(x.text))
        self.page.on("request", lambda request: self.fetched.append(request.url))
        path = f"lab/workspaces/{secrets.token_hex(4)}/tree/{name}" if name else ""
        self.page.goto(f"{self.server['url']}{path}?token={self.server['token']}")
        self.page.wait_for_function(
            f"window.jupyterapp && {_KERNEL}?.connectionStatus === 'connected'"
        )
        self.settle()
        return self.page

    def close(self):
        if self.page:
            self.page.evaluate(f"{_KERNEL}?.shutdown()")
            self.page.close()
        self.page = None

    def run(self, *cells, height=1100):
        """Run these cells in a new notebook, and return their output areas."""
        head = "import numpy as np\nimport labkit as lk\nfrom labkit import views"
        notebook = nbformat.v4.new_notebook(
            cells=list(map(nbformat.v4.new_code_cell, [head, *cells]))
        )
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / (name := f"{secrets.token_hex(4)}.ipynb"))
        self.open(name, height)
        self.run_all()
        return self.page.locator(".jp-Cell-outputArea").all()[1 : len(cells) + 1]

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => 0)",
            [name, arguments],
        )

    def run_all(self):
        self.command("notebook:run-all-cells")
        self.settle()
        expect(self.page.get_by_text("Loading widget...")).to_have_count(0)

    def settle(self):
        """The kernel answers in order, so after this every callback and redraw so far has run."""
        self.page.evaluate(
            f"{_KERNEL}.requestExecute({{code: '', silent: true}}).done.then(() => 0)"
        )
        self.page.wait_for_timeout(150)
        expect(self.page.locator(".labkit-working")).to_have_count(0, timeout=300_000)

    def slide(self, panel, name, key):
        """Press a key on a slider: Home, End, ArrowLeft or ArrowRight."""
        label = self.page.locator("label", has_text=re.compile(f"^{re.escape(name)}$"))
        panel.locator(".widget-slider", has=label).locator(".noUi-handle").press(key)
        self.page.wait_for_timeout(100)
        self.settle()

    def choose(self, panel, name, option):
        panel.get_by_label(name, exact=True).select_option(option)
        self.page.wait_for_timeout(100)
        self.settle()

    def problems(self):
        """Tracebacks, errors inside views, script errors, and anything fetched from elsewhere."""
        shown = self.page.locator(
            '[data-mime-type="application/vnd.jupyter.stderr"], .labkit-error, '
            '[data-mime-type="application/vnd.jupyter.error"], .jupyter-widgets-error-widget'
        )
        elsewhere = [
            url
            for url in self.fetched
            if url.startswith("http") and not url.startswith(self.server["url"])
        ]
        return (
            shown.all_inner_texts()
            + [error for error in self.errors if re.search("blob:|anywidget", error)]
            + elsewhere
        )

    def try_every_control(self):
        """Move each view's controls to both ends in turn. Yields whatever goes wrong."""
        for number, panel in enumerate(self.page.locator(".labkit-panel").all()):
            for control in (
                panel.locator(":scope > :first-child").locator(".noUi-handle, select, input").all()
            ):
                if not control.is_visible():
                    continue
                for move in self._moves(control):
                    move()
                    self.page.wait_for_timeout(60)
                    self.settle()
                    yield from (f"view {number}: {problem}" for problem in self.problems())

    def _moves(self, control):
        """A slider ends at its least, which keeps later moves quick. The rest end as they began."""
        if control.get_attribute("type") == "checkbox":
            return [control.click] * 2
        if "noUi" in (control.get_attribute("class") or ""):
            return [partial(control.press, key) for key in ("End", "Home")]
        first, count = control.evaluate("menu => [menu.selectedIndex, menu.length]")
        ends = [index for index in {0, count - 1} if index != first]
        return [
            partial(control.select_option, index=index)
            for index in [*ends, first][: 3 * (count > 1)]
        ]
