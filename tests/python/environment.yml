# Where the wheel is tested beside PyTorch, on a later Python than built it.
name: sluice-torch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - pytest=9
  - python=3.13
  - pytorch-cpu=2.14.1
  - pip:
      - onnx==1.24.0
      - onnxscript==0.7.2
