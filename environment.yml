# For Linux, macOS and Windows alike. A Linux GPU driver also needs ocl-icd-system,
# which exists only there: ./run adds it, and the README has the command.
name: labkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # kernels
  - numpy>=2.0
  - libblas=*=*openblas
  - numba>=0.61
  - pyopencl>=2024.1
  - pocl-cpu
  - cloudpickle
  - filelock
  - platformdirs
  - psutil
  - threadpoolctl
  - tqdm
  - tree_sitter>=0.23
  - tree-sitter-c>=0.23
  # lessons
  - jupyterlab>=4
  - ipywidgets>=8
  - anywidget>=0.9
  - matplotlib-base>=3.8
  - scipy
  - scikit-learn
  # tests
  - pytest
  - pytest-xdist
  - nbval
  - hypothesis
  - ruff
  - mypy
  - hatchling
  - pip:
      - import-linter
      - pcpp
      - playwright
      - tree-sitter-cuda>=0.21
