"""Checks on a target's C++ files, for tools/bazel build --config=NAME //...

`tidy` runs clang-tidy, and `headers` compiles each header alone. Each run is a
Bazel action, so only what has changed is checked again.
"""

load("@sluice_env//:prefix.bzl", "PREFIX")

_BASE_FLAGS = ["-std=c++20", "-DNDEBUG", "-isystem", PREFIX + "/include"]

# No user includes their headers. Most of the time that one takes would go into
# the same few libraries, so they are checked with those precompiled.
_INTERNAL_PACKAGES = ("backends/cpu", "backends/cuda", "backends/lowering", "tests", "tools")

_COMMON_HEADERS = [
    "absl/container/flat_hash_map.h",
    "absl/status/statusor.h",
    "algorithm",
    "functional",
    "map",
    "memory",
    "variant",
]

def _common_headers(ctx):
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, "".join(["#include <%s>\n" % name for name in _COMMON_HEADERS]))
    compiled = ctx.actions.declare_file(header.basename + ".gch")
    ctx.actions.run(
        executable = PREFIX + "/bin/g++",
        arguments = _BASE_FLAGS + ["-xc++-header", header.path, "-o", compiled.path],
        inputs = [header],
        outputs = [compiled],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([header, compiled]))]

common_headers = rule(implementation = _common_headers)

def _compiler_flags(ctx, context):
    flags = ctx.actions.args()
    flags.add_all(_BASE_FLAGS)
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.local_defines, format_each = "-D%s")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")
    return flags

def _is_checked(target, ctx):
    is_ours = CcInfo in target and not target.label.workspace_name
    return is_ours and "checked_elsewhere" not in ctx.rule.attr.tags

def _clang_tidy(target, ctx):
    if not _is_checked(target, ctx):
        return []
    context = target[CcInfo].compilation_context
    files = getattr(ctx.rule.files, "srcs", [])
    flags = _compiler_flags(ctx, context)
    stamps = []
    for file in files:
        if file.extension != "cc" or not (file.is_source or file.path.endswith("_unit.cc")):
            continue
        stamp = ctx.actions.declare_file("%s.tidy/%s.passed" % (target.label.name, file.basename))
        ctx.actions.run_shell(
            command = '"$@" && touch ' + stamp.path,
            arguments = [
                ctx.file._tool.path,
                "--quiet",
                "--config-file=" + ctx.file._config.path,
                file.path,
                "--",
                flags,
            ],
            inputs = depset(files + [ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            tools = [ctx.file._tool],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + file.short_path,
            use_default_shell_env = True,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_tool": attr.label(default = "@sluice_env//:clang-tidy", allow_single_file = True),
    },
)

def _headers_alone(target, ctx):
    if not _is_checked(target, ctx):
        return []
    context = target[CcInfo].compilation_context
    files = getattr(ctx.rule.files, "srcs", []) + getattr(ctx.rule.files, "hdrs", [])
    flags = _compiler_flags(ctx, context)
    common = ctx.files._common if target.label.package.startswith(_INTERNAL_PACKAGES) else []
    flags.add_all(common[:1], before_each = "-include")
    stamps = []
    for file in files:
        # Highway includes an -inl.h file once for each instruction set, inside
        # the file that uses it.
        if file.extension != "h" or not file.is_source or file.path.endswith("-inl.h"):
            continue
        stamp = ctx.actions.declare_file("%s.alone/%s.passed" % (target.label.name, file.path))
        ctx.actions.run_shell(
            command = '"$@" && touch ' + stamp.path,
            arguments = [PREFIX + "/bin/g++", "-fsyntax-only", flags, "-xc++", file.path],
            inputs = depset([file] + common, transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "HeaderAlone",
            progress_message = "Compiling %s alone" % file.short_path,
            use_default_shell_env = True,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(headers_alone = depset(stamps))]

headers_alone = aspect(
    implementation = _headers_alone,
    attrs = {"_common": attr.label(default = "//tools:common_headers")},
)
