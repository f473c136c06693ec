# What the model benchmark compares Sluice with, and what exports its models.
name: sluice-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - python=3.13
  - pytorch-cpu=2.14.1
  - pip:
      # The build that ONNX Runtime's makers publish.
      - onnxruntime==1.32.0
      - onnx==1.24.0
      - onnxscript==0.7.2
      - transformers==5.27.1
