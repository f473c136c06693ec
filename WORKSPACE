workspace(name = "sluice")

load("//:workspace.bzl", "sluice_workspace")

sluice_workspace(offline = True)
