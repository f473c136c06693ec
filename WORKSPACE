workspace(name = "sluice")

load("//:workspace.bzl", "sluice_workspace")

sluice_workspace(offline = True)

load("//third_party:environment.bzl", "environment_prefix")
load("//third_party:python.bzl", "python_environment")

python_environment(name = "sluice_python")

environment_prefix(
    name = "sluice_torch",
    file = "//tests/python:environment.yml",
)

environment_prefix(
    name = "sluice_mpi",
    file = "//tools/mpi:environment.yml",
    headers = ["mpi_abi.h"],
)
