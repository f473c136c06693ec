workspace(name = "sluice")

load("//third_party:environment.bzl", "conda_environment")

conda_environment(name = "sluice_env")

# Bazel would download these three, although a C++ build never uses them.
local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel_stubs",
)

local_repository(
    name = "rules_cc",
    path = "third_party/bazel_stubs",
)

local_repository(
    name = "rules_python",
    path = "third_party/bazel_stubs",
)
