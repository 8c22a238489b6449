"""The shipped configuration, on a real hub with two new Unix accounts. It needs root."""

import json
import pwd
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import nbformat
import psutil
import pytest
from browser import CHROMIUM, Lab, write_settings
from playwright.sync_api import expect, sync_playwright
from support import ROOT, need

from labkit.cli import main

pytest.importorskip("jupyterhub", reason="run by `./run test-on classroom`")

LESSON, PASSWORD = "07_first_opencl.ipynb", secrets.token_hex()
KERNEL = """%%opencl homework
kernel void matmul(int M, int N, int K, global const float *A, global const float *B,
                   global float *C) {
    int i = get_global_id(1), j = get_global_id(0);
    if (i >= M || j >= N) return;
    float total = 0;
    for (int k = 0; k < K; k++) total += A[i * K + k] * B[k * N + j];
    C[i * N + j] = total;
}"""
ANSWERS = [
    (KERNEL, "homework passes"),
    (KERNEL.replace("k < K", "k <= K"), "homework goes out of bounds"),
]
#: Only the group, the ports and the idle time differ from the shipped ones.
CONFIG = """
load_subconfig({shipped!r})
c.PAMAuthenticator.allowed_groups = {{{group!r}}}
c.JupyterHub.bind_url, c.JupyterHub.hub_bind_url, c.ConfigurableHTTPProxy.api_url = {urls!r}
c.Spawner.environment["LABKIT_COMPILED"] = {compiled!r}
c.Spawner.args = [x.replace("=900", "=40").replace("=60", "=2") for x in c.Spawner.args] + [
    "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
"""


@pytest.fixture
def accounts(open_folder):
    """Their homes are open to all, as `useradd -m` leaves them on Debian 12."""
    group = f"labkit-{secrets.token_hex(3)}"
    with ExitStack() as stack:
        subprocess.run(["groupadd", group], check=True)
        stack.callback(subprocess.run, ["groupdel", group])
        for name in (names := [f"{group}-a", f"{group}-b"]):
            subprocess.run(["useradd", "-m", "-b", open_folder, "-G", group, name], check=True)
            stack.callback(subprocess.run, ["userdel", "--force", name])
            subprocess.run("chpasswd", input=f"{name}:{PASSWORD}", text=True, check=True)
            (open_folder / name).chmod(0o755)
        yield group, [pwd.getpwnam(name) for name in names]


@pytest.fixture
def hub(tmp_path, open_folder, accounts, monkeypatch, device):
    need(CHROMIUM, "Chromium or Chrome")
    monkeypatch.setenv("LABKIT_COMPILED", compiled := str(open_folder / "compiled.zip"))
    assert main(["compile", "--lessons", "7"]) == 0
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    shipped = str(ROOT / "class" / "jupyterhub_config.py")
    (tmp_path / "jupyterhub_config.py").write_text(
        CONFIG.format(shipped=shipped, group=accounts[0], urls=urls, compiled=compiled)
    )
    with open(log := tmp_path / "hub.log", "w") as file:
        command = [sys.executable, "-m", "jupyterhub"]
        server = subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 180
        while "JupyterHub is now running" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield urls[0]
    finally:
        server.terminate()
        server.wait(90)


def log_in(browser, hub, user):
    write_settings((home := Path(user.pw_dir)) / ".jupyter" / "lab" / "user-settings")
    subprocess.run(["chown", "-R", f"{user.pw_name}:", home], check=True)
    context = browser.new_context(viewport={"width": 1280, "height": 1100})
    (page := context.new_page()).goto(hub)
    page.get_by_label("Username").fill(home.name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    expect(page.locator(".jp-Notebook h1").first).to_contain_text("Start here")
    page.close()
    pages = SimpleNamespace(new_page=lambda viewport: context.new_page())
    return Lab(pages, home / "labkit-course", {"url": f"{hub}/user/{home.name}/", "token": ""})


def kernels_of(user):
    everyone = psutil.process_iter(["uids", "cmdline"])
    own = [x for x in everyone if x.info["uids"][0] == user.pw_uid]
    return [x for x in own if "ipykernel_launcher" in (x.info["cmdline"] or ())]


def can_reach(user, path):
    """Whether that account can read this file, or connect to this socket."""
    use = "socket.socket(socket.AF_UNIX).connect" if path.is_socket() else "open"
    command = [sys.executable, "-c", f"import socket; {use}({str(path)!r})"]
    account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    return not subprocess.run(command, cwd="/", capture_output=True, **account).returncode


@pytest.mark.slow
def test_two_learners_work_apart_and_their_idle_kernels_end(hub, accounts):
    users = accounts[1]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        labs = [log_in(browser, hub, user) for user in users]
        for lab, (answer, _) in zip(labs, ANSWERS, strict=True):
            assert any((lab.folder.parent / ".cache" / "labkit" / "pocl").rglob("*.so"))
            notebook = nbformat.read(lab.folder / LESSON, 4)
            threads = "import os\nprint('threads:', os.environ['POCL_MAX_PTHREAD_COUNT'])"
            notebook.cells += map(
                nbformat.v4.new_code_cell, [threads, answer, "lk.check(homework)"]
            )
            nbformat.write(notebook, lab.folder / LESSON)
            lab.open(f"labkit-course/{LESSON}")
            lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

        for lab, owner, other in zip(labs, users, users[::-1], strict=True):
            connection = Path(max(kernels_of(owner), key=lambda x: x.create_time()).cmdline()[-1])
            cells = Path("{ip}-{iopub_port}".format(**json.loads(connection.read_text())))
            for path in (lab.folder / LESSON, connection, cells):
                assert can_reach(owner, path) and not can_reach(other, path), path
            address = f"{hub}/user/{other.pw_name}/api/contents/labkit-course/{LESSON}"
            assert not lab.page.request.get(address).ok
            assert lab.page.request.get(address.replace(other.pw_name, owner.pw_name)).ok

        for lab, (_, verdict) in zip(labs, ANSWERS, strict=True):
            outputs = lab.page.locator(".jp-Cell-outputArea")
            expect(outputs.last).to_contain_text(verdict, timeout=600_000)
            expect(outputs.get_by_text("threads: 2")).to_have_count(1)
            stepper = lab.page.locator(".labkit-stepper").first
            before = stepper.locator(".sentence").inner_text()
            stepper.press("ArrowRight")
            expect(stepper.locator(".sentence")).not_to_have_text(before)
            assert not [x for x in lab.problems() if not x.startswith(hub)]

        deadline = time.monotonic() + 180
        while any(map(kernels_of, users)):  # although their tabs are open
            assert time.monotonic() < deadline
            labs[0].page.wait_for_timeout(1000)
