"""C++ rules with the project's warnings and include paths.

Most of a file's compile time goes into the headers and templates that it shares
with its neighbours. So the source files of a target are compiled together, as
one unit, except under --config=dev, where an edit should rebuild one file. Names
that are private to a file must therefore be unique within its target.
"""

_IS_DEPENDENCY = Label("//:sluice").repo_name != ""

# What .bazelrc sets, for a workspace that does not read it. The prebuilt Abseil
# and Protocol Buffers were compiled with NDEBUG. Another compiler's warnings
# are of no use to someone who only depends on Sluice.
BASE_COPTS = ["-std=c++20", "-DNDEBUG", "-w"] if _IS_DEPENDENCY else []

COPTS = BASE_COPTS + [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initialisers leave the remaining fields at their defaults.
    "-Wno-missing-field-initializers",
    # Loops index with signed integers, as the style guide asks.
    "-Wno-sign-compare",
    # Fusing a multiply into an add would make results depend on the compiler.
    "-ffp-contract=off",
] + select({
    Label("//tools:file_by_file"): [],
    "//conditions:default": [
        # Misfires inside Abseil's containers once they are inlined.
        "-Wno-maybe-uninitialized",
        # Takes the files of a unit for headers.
        "-Wno-subobject-linkage",
    ],
})

# For test code, which compiles three times faster this way.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def _as_one_unit(name, srcs = [], deps = [], **kwargs):
    """The arguments of a C++ rule, changed so that it compiles one file."""
    files = [src for src in srcs if src.endswith(".cc")]
    if len(files) < 2:
        return dict(kwargs, name = name, srcs = srcs, deps = deps)
    private = {"testonly": True} if kwargs.get("testonly") else {}
    private["visibility"] = ["//visibility:private"]
    native.genrule(
        name = name + "_unit",
        srcs = files,
        outs = [name + "_unit.cc"],
        # Includes are relative to the repository, wherever that lies.
        cmd = "printf '#include \"%s\"  // NOLINT\\n' $(SRCS) | " +
              "sed 's|\"external/[^/]*/|\"|' >$@",
        **private
    )
    native.cc_library(name = name + "_files", textual_hdrs = files, **private)
    return dict(
        kwargs,
        name = name,
        srcs = [src for src in srcs if src not in files] + select({
            Label("//tools:file_by_file"): files,
            "//conditions:default": [name + "_unit.cc"],
        }),
        deps = deps + [name + "_files"],
    )

def sluice_library(name, copts = [], **kwargs):
    """A cc_library whose headers are included as "sluice/PACKAGE/FILE"."""
    package = native.package_name()
    native.cc_library(
        copts = COPTS + copts,
        include_prefix = "sluice/" + package if package else "sluice",
        **_as_one_unit(name, **kwargs)
    )

def sluice_binary(name, copts = [], **kwargs):
    """A cc_binary."""
    native.cc_binary(copts = COPTS + copts, **_as_one_unit(name, **kwargs))

def sluice_test(name, copts = [], deps = [], **kwargs):
    """A GoogleTest binary."""
    deps = deps + [Label("@sluice_env//:gtest_main")]
    native.cc_test(
        copts = COPTS + UNOPTIMISED + copts,
        **_as_one_unit(name, deps = deps, **kwargs)
    )
