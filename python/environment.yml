# What builds the Python package, beside the main environment's Python 3.11.
name: sluice-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nanobind=2.12.0
  # The first with nanobind's stable ABI, which serves all later ones.
  - python=3.12
  # Renames symbols, which the main environment's cannot.
  - patchelf=0.19
  # Tests
  - numpy=2
  - onnx=1.21.0
  - pip
  - pytest=9
