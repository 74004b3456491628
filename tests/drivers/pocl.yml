# OpenCL for CPUs, on which the driver in tests/oneapi runs kernels. It cannot share an environment
# with lavapipe.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pocl-cpu=7.1
