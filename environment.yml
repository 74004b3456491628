# Everything that building, testing and linting need. `./dev` installs it.
name: treadle
channels:
  - conda-forge
dependencies:
  # Build
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake=4
  - ninja
  - ccache
  - mold
  # CPU back end
  - llvmdev=22.1.0
  - zlib
  - zstd-static
  # CUDA back end: headers, and NVRTC for the tests
  - cuda-cudart-dev=13.0
  - cuda-nvrtc-dev=13.0
  # Formats
  - libprotobuf
  - onnx
  - nlohmann_json
  - dlpack
  - cli11
  - xxhash
  - miniz
  # Python
  - python=3.12
  - pip
  - nanobind
  - numpy
  - ml_dtypes
  - scikit-build-core
  - auditwheel
  # Tests and lint
  - gtest
  - pytest
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - ruff
  - mypy
