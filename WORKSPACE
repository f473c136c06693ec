workspace(name = "sluice")

load("//:workspace.bzl", "sluice_workspace")

sluice_workspace(offline = True)

load("//third_party:python.bzl", "python_environment")

python_environment(name = "sluice_python")
