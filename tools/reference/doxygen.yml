# What writes the API reference.
name: sluice-doxygen
channels:
  - conda-forge
  - nodefaults
dependencies:
  - doxygen=1.13.2
