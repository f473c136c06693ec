# Everything that builds, tests and lints Sluice. tools/bazel installs it.
name: sluice
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - bazel=7.7.1
  - gxx=14.4.0
  - lld=22.1
  - patchelf=0.17
  - xz=5.8
  # Libraries
  - cli11=2.6
  - dlpack=1.3
  - graphviz=14.1.2
  - libabseil=20260107.1
  - libhwy=1.4.0
  - libprotobuf=6.33.5
  - nlohmann_json=3.12.0
  - onnx=1.21.0
  - tbb-devel=2023.1.0
  # CUDA: headers and compilers. The libraries are opened at run time.
  - cuda-version=13.0
  - cuda-cudart-dev=13.0.96
  - cuda-nvcc=13.0.88
  - cuda-nvrtc-dev=13.0.88
  - libcublas-dev=13.1.0.3
  - libcudnn-dev=9.20.0.48
  # Tests and linters
  - benchmark=1.9.5
  - buildifier=8.5.1
  - clang-22=22.1.0
  - clang-tools=22.1.0
  - cmake=4.4
  - gmock=1.17.0
  - gtest=1.17.0
  - mypy=2.3.0
  - pkg-config=0.29.2
  - python=3.11
  - ruff=0.16.9
