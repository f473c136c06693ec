# The peer of the quantised language model. pip compiles llama.cpp for this very
# machine, as the packaged builds use few of its instructions.
name: sluice-llama
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - python=3.13
  - pip:
      - gguf==0.19.0
      - llama-cpp-python==0.3.38
      - safetensors
