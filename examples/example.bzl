"""The rule for a short example."""

load("//bazel:defs.bzl", "gort_binary", "gort_script_test")

def example(name, deps, tags = []):
    """The program `<name>.cc`, and a test that it prints what its "Output:" comment says.

    Args:
      name: The program.
      deps: Its libraries.
      tags: For both targets.
    """
    gort_binary(name = name, srcs = [name + ".cc"], deps = deps, tags = tags)
    gort_script_test(
        name = name + "_test",
        args = ["$(rootpath :%s)" % name, "$(rootpath %s.cc)" % name],
        data = [name, name + ".cc"],
        procs = [1, 2, 8],
        tags = tags,
        script = Label("//examples:check_output"),
    )
