"""Checks on a target's C++ files, for tools/bazel build --config=NAME //...

`tidy` runs clang-tidy, and `headers` compiles each header alone. Each run is a
Bazel action, so only what has changed is checked again.
"""

load("@sluice_env//:prefix.bzl", "PREFIX")

def _compiler_flags(ctx, context):
    flags = ctx.actions.args()
    flags.add_all(["-std=c++20", "-DNDEBUG", "-isystem", PREFIX + "/include"])
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.local_defines, format_each = "-D%s")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")
    return flags

def _clang_tidy(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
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
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    files = getattr(ctx.rule.files, "srcs", []) + getattr(ctx.rule.files, "hdrs", [])
    flags = _compiler_flags(ctx, context)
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
            inputs = depset([file], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "HeaderAlone",
            progress_message = "Compiling %s alone" % file.short_path,
            use_default_shell_env = True,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(headers_alone = depset(stamps))]

headers_alone = aspect(implementation = _headers_alone)
