"""A hub for one Linux server. Run `jupyterhub` as root in this folder."""

import sys
from pathlib import Path

c = get_config()  # noqa: F821

# Every account in this Unix group may log in, with its own password.
c.PAMAuthenticator.allowed_groups = {"labkit"}
# Passwords need HTTPS. Put your web server in front, or set ssl_cert and ssl_key and change this.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# It closes the learner's home to other users, and copies the lessons and the compiled kernels.
# Then it starts labkit's own JupyterLab, which has the widgets' front end. Add "--no-solutions" to
# leave the solutions out.
c.Spawner.cmd = [str(Path(sys.executable).with_name("labkit-singleuser"))]
c.Spawner.default_url = "/lab/tree/labkit-course/00_start_here.ipynb"
c.Spawner.http_timeout = 180  # a whole class logs in at once

# Each learner's threads. With fewer than two, the lesson on threads has nothing to show.
THREADS = 2
c.Spawner.environment = dict.fromkeys(
    ["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"],
    str(THREADS),
)
c.Spawner.args = [
    # Any user can listen to a kernel's TCP ports. These sockets are files in a private folder.
    "--KernelManager.transport=ipc",
    # A lesson's kernel holds its memory. This ends it after 15 idle minutes, even in an open tab.
    "--MappingKernelManager.cull_idle_timeout=900",
    "--MappingKernelManager.cull_interval=60",
    "--MappingKernelManager.cull_connected=True",
]
