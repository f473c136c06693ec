# The MPI of tools/mpirun and of the tests.
name: sluice-mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mpich=5.0.2
