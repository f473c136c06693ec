"""Builds the module sluice._core for one ABI of Python."""

load("//tools:rules.bzl", "sluice_binary")

def _headers_only(ctx):
    return [CcInfo(compilation_context = ctx.attr.library[CcInfo].compilation_context)]

# The module links to the shared library instead, so it can use only what is public.
headers_only = rule(
    implementation = _headers_only,
    attrs = {"library": attr.label(providers = [CcInfo])},
)

def python_module(name, srcs, nanobind, **kwargs):
    """An extension module.

    Args:
      name: its file's name.
      srcs: its sources.
      nanobind: the library for that ABI.
      **kwargs: passed on to cc_binary.
    """
    sluice_binary(
        name = name,
        srcs = srcs + ["//tools/package:libsluice.so.0"],
        # It is glue, which compiles much faster this way.
        copts = ["-O1", "-fvisibility=hidden"],
        linkopts = ["-Wl,--gc-sections"],
        linkshared = True,
        deps = [":headers", nanobind, "@sluice_env//:absl"],
        **kwargs
    )
