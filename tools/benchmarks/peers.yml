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
      # The builds that their makers publish.
      - onnxruntime==1.32.0
      - openvino==2026.5.1
      - onnx==1.24.0
      - onnxscript==0.7.2
      - transformers==5.27.1
