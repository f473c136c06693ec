"""C++ rules with the project's warnings and include paths."""

COPTS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initialisers leave the remaining fields at their defaults.
    "-Wno-missing-field-initializers",
    # Loops index with signed integers, as the style guide asks.
    "-Wno-sign-compare",
    # Fusing a multiply into an add would make results depend on the compiler.
    "-ffp-contract=off",
]

# For test code, which compiles three times faster this way.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def sluice_library(name, copts = [], **kwargs):
    """A cc_library whose headers are included as "sluice/PACKAGE/FILE"."""
    package = native.package_name()
    native.cc_library(
        name = name,
        copts = COPTS + copts,
        include_prefix = "sluice/" + package if package else "sluice",
        **kwargs
    )

def sluice_binary(name, copts = [], **kwargs):
    """A cc_binary."""
    native.cc_binary(name = name, copts = COPTS + copts, **kwargs)

def sluice_test(name, copts = [], deps = [], **kwargs):
    """A GoogleTest binary."""
    native.cc_test(
        name = name,
        copts = COPTS + UNOPTIMISED + copts,
        deps = deps + [Label("@sluice_env//:gtest_main")],
        **kwargs
    )
