# Mesa's Vulkan driver for CPUs, on which WebGPU is tested.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mesa-lavapipe=26.2
