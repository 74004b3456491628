# OpenCL for CPUs, on which the driver in tests/oneapi runs kernels. It cannot share an environment
# with lavapipe.
# ./dev then runs tools/weaken_symbols.py on it, and installs it anew only when this file changes.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pocl-cpu=7.1
