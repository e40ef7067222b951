"""A repository that stands for an installed C library."""

def _find(ctx, file):
    """Returns the path at which the C compiler finds `file`, or None."""
    result = ctx.execute([ctx.os.environ.get("CC", "gcc"), "-print-file-name=" + file])
    path = result.stdout.strip()
    return ctx.path(path) if result.return_code == 0 and path.startswith("/") else None

def _find_library(ctx, name):
    return _find(ctx, "lib%s.so" % name) or _find(ctx, "lib%s.a" % name)

def _attributes(ctx, libraries):
    """Returns the attributes of a cc_library that links `libraries`."""
    attributes = {"linkopts": ["-l" + name for name in libraries]}
    library = _find_library(ctx, libraries[0])
    found = library != None
    if found and ctx.attr.compiler_header:
        header = library.dirname.get_child("include").get_child(ctx.attr.compiler_header)
        found = header.exists
        if found:
            ctx.symlink(header, header.basename)
            attributes |= {"hdrs": [header.basename], "includes": ["."]}
    if not found and ctx.attr.define_if_absent:
        return {"defines": [ctx.attr.define_if_absent]}
    return attributes

def _system_library_impl(ctx):
    lines = ['load("@rules_cc//cc:defs.bzl", "cc_library")']
    for name, libraries in ctx.attr.libraries.items():
        attributes = _attributes(ctx, libraries) | {"name": name, "visibility": ["//visibility:public"]}
        lines.append("cc_library(%s)" % ", ".join(["%s = %r" % item for item in attributes.items()]))
    ctx.file("BUILD", "\n".join(lines))

system_library = repository_rule(
    implementation = _system_library_impl,
    attrs = {
        "compiler_header": attr.string(
            doc = "For a library that comes with GCC: its header, in a folder that Clang does not search.",
        ),
        "define_if_absent": attr.string(
            doc = "Makes the library optional. Where it is missing, its users get this macro instead.",
        ),
        "libraries": attr.string_list_dict(doc = "Each target's name, and the libraries that it links."),
    },
    configure = True,
    environ = ["CC"],
    local = True,
)

def system_openssl(name):
    """Declares the system's OpenSSL, with the target names of the registry's."""
    system_library(name = name, libraries = {"crypto": ["crypto"], "ssl": ["ssl", "crypto"]})

# The registry's OpenSSL would make every user of gort fetch its toolchains.
system = module_extension(
    doc = "The system's libraries that gort uses under Bzlmod: `openssl`.",
    implementation = lambda _: system_openssl(name = "openssl"),
)
