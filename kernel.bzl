"""Compiles users' kernels for the CPU and for CUDA. See docs/kernels.md."""

# Machine code for each generation of GPU, and PTX for later ones.
_TARGETS = "[sm_75,sm_80,sm_90,sm_100,sm_120,compute_75]"

_HEADER = """\
#pragma once

#include "sluice/backends/kernel/kernel.h"
"""

_DECLARATION = """
{open}
::sluice::Kernel {function}Kernel();
{close}
"""

_HOST = """\
#include "{header}"

#include "sluice/backends/kernel/code.h"
#include "{source}"
"""

_IMAGE = """
alignas(16) static constexpr char kSluiceImage[] =
#include "{bytes}"
    ;
"""

_DEFINITION = """
auto {name}Kernel() -> ::sluice::Kernel {{
  static constexpr auto kCode = ::sluice::internal::DescribeKernel<::{name}>(
      "{name}", {image}, "{entry}");
  return ::sluice::Kernel(kCode);
}}
"""

_DEVICE = """\
#include "sluice/backends/kernel/loops.h"
#include "{source}"
"""

# The bound lets a launch have any block size, however many registers it needs.
_ENTRY = """
extern "C" __global__ void __launch_bounds__(1024) {entry}(
    const ::sluice::internal::BodyLoops<::{name}>::Words launch) {{
  ::sluice::internal::BodyLoops<::{name}>::RunThread(
      launch.words, {{blockIdx.x, gridDim.x, threadIdx.x, blockDim.x}});
}}
"""

# nvcc finds its parts beside its real path, and must take the GCC that is there
# too, whichever compiler the workspace has. Multiplies stay apart from adds, as
# on the CPU. The fatbin becomes a string literal, which compiles quickly.
_COMPILE = """
set -euo pipefail
nvcc=$(realpath "$1") bytes=$2
shift 2
PATH=$(dirname "$nvcc"):$PATH
"$nvcc" --fatbin --std=c++20 --fmad=false --expt-relaxed-constexpr \\
  --generate-code 'arch=compute_75,code={targets}' -o "$bytes.fatbin" "$@"
od -An -v -to1 "$bytes.fatbin" | sed 's/ /\\\\/g; s/.*/"&"/' >"$bytes"
rm "$bytes.fatbin"
""".format(targets = _TARGETS)

def _describe(name, index):
    parts = name.split("::")
    for part in parts:
        if not part.replace("_", "a").isalnum() or part[0].isdigit():
            fail("%r is not the name of a function, such as heat::Diffuse" % name)
    namespace = "::".join(parts[:-1])
    return {
        "close": "}" if namespace else "",
        "entry": "%s_%d" % ("_".join(parts), index),
        "function": parts[-1],
        "name": name,
        "open": "namespace %s {" % namespace if namespace else "",
    }

def _compile_for_cuda(ctx, kernels):
    device = ctx.actions.declare_file(ctx.label.name + ".cu")
    ctx.actions.write(
        device,
        _DEVICE.format(source = ctx.file.src.path) +
        "".join([_ENTRY.format(**kernel) for kernel in kernels]),
    )
    context = cc_common.merge_cc_infos(
        cc_infos = [dep[CcInfo] for dep in ctx.attr.deps],
    ).compilation_context
    arguments = ctx.actions.args()
    arguments.add_all([ctx.file._nvcc, ctx.outputs.image, device, "-I."])
    for folders in [context.quote_includes, context.includes, context.system_includes]:
        arguments.add_all(folders, format_each = "-I%s")
    arguments.add_all(context.defines, format_each = "-D%s")
    arguments.add_all(ctx.attr.nvcc_opts)
    ctx.actions.run_shell(
        command = _COMPILE,
        arguments = [arguments],
        inputs = depset([device, ctx.file.src, ctx.file._nvcc], transitive = [context.headers]),
        outputs = [ctx.outputs.image],
        mnemonic = "Nvcc",
        progress_message = "Compiling %s for CUDA" % ctx.file.src.short_path,
        use_default_shell_env = True,
    )

def _kernel_sources_impl(ctx):
    kernels = [_describe(name, i) for i, name in enumerate(ctx.attr.kernels)]
    ctx.actions.write(
        ctx.outputs.header,
        _HEADER + "".join([_DECLARATION.format(**kernel) for kernel in kernels]),
    )
    host = _HOST.format(header = ctx.outputs.header.basename, source = ctx.file.src.path)
    image = "nullptr"
    if ctx.outputs.image:
        _compile_for_cuda(ctx, kernels)
        host += _IMAGE.format(bytes = ctx.outputs.image.basename)
        image = "kSluiceImage"
    ctx.actions.write(
        ctx.outputs.host,
        host + "".join([_DEFINITION.format(image = image, **kernel) for kernel in kernels]),
    )

_kernel_sources = rule(
    implementation = _kernel_sources_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "header": attr.output(),
        "host": attr.output(),
        "image": attr.output(),
        "kernels": attr.string_list(allow_empty = False),
        "nvcc_opts": attr.string_list(),
        "src": attr.label(allow_single_file = [".h"]),
        "_nvcc": attr.label(default = "@sluice_env//:nvcc", allow_single_file = True),
    },
)

def sluice_kernel_library(
        name,
        src,
        kernels,
        cuda = True,
        deps = [],
        copts = [],
        nvcc_opts = [],
        testonly = None,
        **kwargs):
    """A cc_library whose header, NAME.h, declares a getter for each kernel.

    For the kernel "heat::Diffuse" that is `sluice::Kernel heat::DiffuseKernel()`.

    Args:
      name: the library's name, which must differ from the stem of `src`.
      src: a header that defines the bodies.
      kernels: the qualified names of the bodies. Programs are saved with these.
      cuda: whether to compile for the GPU too.
      deps: libraries of the headers that `src` includes.
      copts: more options for the host compiler.
      nvcc_opts: more options for nvcc.
      testonly: as for any rule.
      **kwargs: passed on to cc_library.
    """
    deps = deps + [Label("//backends/kernel")]
    image = name + "_image.inc" if cuda else None
    _kernel_sources(
        name = name + "_sources",
        src = src,
        kernels = kernels,
        deps = deps,
        nvcc_opts = nvcc_opts,
        header = name + ".h",
        host = name + "_host.cpp",
        image = image,
        testonly = testonly,
    )
    native.cc_library(
        name = name,
        srcs = [name + "_host.cpp"] + ([image] if cuda else []),
        hdrs = [name + ".h", src],
        copts = ["-std=c++20", "-O3", "-ffp-contract=off"] + copts,
        deps = deps,
        testonly = testonly,
        **kwargs
    )
