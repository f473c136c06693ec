"""The repositories that Sluice needs. See docs/install.md."""

load("//third_party:environment.bzl", "conda_environment")

def _stub_impl(ctx):
    third_party = ctx.path(Label("//third_party:BUILD.bazel")).dirname
    for entry in third_party.get_child("bazel_stubs").readdir():
        ctx.symlink(entry, entry.basename)

_stub = repository_rule(implementation = _stub_impl)

# buildifier: disable=unnamed-macro
def sluice_workspace(offline = False):
    """Declares @sluice_env, which holds Sluice's libraries, protoc and nvcc.

    Args:
      offline: whether to put stubs in the place of three repositories that
        Bazel would download, although a C++ build never uses them.
    """
    conda_environment(name = "sluice_env")
    if offline:
        for name in ["bazel_skylib", "rules_cc", "rules_python"]:
            if not native.existing_rule(name):
                _stub(name = name)
