"""Compiles a Protocol Buffers schema with the environment's protoc."""

load("//tools:rules.bzl", "BASE_COPTS", "UNOPTIMISED")

def sluice_proto_library(name, src, **kwargs):
    """A cc_library whose header is included as "sluice/PACKAGE/STEM.pb.h".

    Args:
      name: the library's name.
      src: a .proto file that imports no other.
      **kwargs: passed on to cc_library.
    """
    stem = src.rpartition(":")[2].removesuffix(".proto")
    folder = "sluice/" + native.package_name()
    generated = "%s/%s/%s" % (name, folder, stem)
    protoc = Label("@sluice_env//:protoc")

    # The protobuf runtime knows a schema by its path, so ours are staged under
    # sluice/, where they cannot clash with an application's.
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [generated + ".pb.cc", generated + ".pb.h"],
        cmd = """
            root=$(RULEDIR)/{name}
            cp -f $< $$root/{schema}
            $(execpath {protoc}) -I$$root --cpp_out=$$root {schema}
            rm -f $$root/{schema}
        """.format(name = name, protoc = protoc, schema = "%s/%s.proto" % (folder, stem)),
        tools = [protoc],
    )

    # Parsing is done by the prebuilt runtime from tables, so optimising the
    # generated code would buy little.
    native.cc_library(
        name = name,
        srcs = [generated + ".pb.cc"],
        hdrs = [generated + ".pb.h"],
        copts = BASE_COPTS + UNOPTIMISED + ["-w"],
        includes = [name],
        deps = [Label("@sluice_env//:protobuf")],
        **kwargs
    )
