"""The version script that limits the shared library to the public API."""

load("@sluice_env//:prefix.bzl", "PREFIX")

def _exports_map(ctx):
    headers = [
        header
        for dep in ctx.attr.deps
        for header in dep[CcInfo].compilation_context.headers.to_list()
        if "/_virtual_includes/" in header.path and not header.owner.workspace_name
    ]
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run_shell(
        command = '"$@" >' + script.path,
        arguments = [PREFIX + "/bin/python", ctx.file._tool.path, ctx.file.roots.path] +
                    [header.path for header in headers],
        inputs = headers + [ctx.file._tool, ctx.file.roots],
        outputs = [script],
    )
    return [DefaultInfo(files = depset([script]))]

exports_map = rule(
    implementation = _exports_map,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "roots": attr.label(allow_single_file = True, doc = "Lists the public headers."),
        "_tool": attr.label(default = ":exports.py", allow_single_file = True),
    },
)
