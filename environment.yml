# Everything that building, testing and linting need. `./dev` installs it.
name: treadle
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  # CPU back end
  - llvmdev=22.1.0
  - zlib=1.3
  - zstd-static=1.5
  # CUDA back end: headers, and NVRTC for the tests
  - cuda-cudart-dev=13.0
  - cuda-nvrtc-dev=13.0
  # WebGPU back end
  - wgpu-native=27.0
  - webgpu-headers=0.0.0.2024.11.12.bac5208
  - libvulkan-loader=1.4
  # Formats
  - libprotobuf=6.33
  - libprotobuf-static=6.33
  - onnx=1.21
  - nlohmann_json=3.12
  - dlpack=1.3
  - cli11=2.7
  - xxhash=0.8
  - miniz=3.1
  # Python
  - python=3.12
  - pip=26.2
  - nanobind=2.12
  - numpy=2.5
  - ml_dtypes=0.5
  - scikit-build-core=1.1
  - auditwheel=6.6
  - patchelf=0.17
  # Tests and lint
  - gtest=1.17
  - onednn=3.13
  - pytest=9.1
  - openmpi=4.1
  - level-zero=1.33
  - ocl-icd=2.3
  - opencl-headers=2025
  - spirv-tools=2026.4
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - ruff=0.16
  - mypy=1.20
