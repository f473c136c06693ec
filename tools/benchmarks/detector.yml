# What exports the detector of the size benchmark. torchvision needs an older
# PyTorch than peers.yml has.
name: sluice-detector
channels:
  - conda-forge
  - nodefaults
dependencies:
  - onnx
  - python=3.13
  - pytorch-cpu=2.10
  - torchvision=0.25
