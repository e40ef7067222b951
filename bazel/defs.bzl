"""The rules that gort's packages are built with."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

# CMake has the same options. Warnings are in .bazelrc, which does not reach the
# projects that depend on gort.
_COPTS = [
    "-fstack-clash-protection",
    # Shared objects must find the one runtime, whatever the build hides.
    "-fvisibility=default",
]

# The packages of //:core and //:gort. Each has two targets: `//chan:core` holds
# the code, and `//chan` adds the library of libc's locks to it.
CORE_PACKAGES = [
    "atomic",
    "chan",
    "context",
    "debug",
    "errors",
    "gort",
    "interop",
    "io",
    "net",
    "signal",
    "sync",
    "time",
    "xsync",
]

_LIBC_LOCKS = [Label("//gort/internal:libc")]

_CORE_OF = {Label("//" + package): Label("//%s:core" % package) for package in CORE_PACKAGES}

def _without_libc_locks(deps):
    return [_CORE_OF.get(native.package_relative_label(dep), dep) for dep in deps]

def gort_library(name, copts = [], deps = [], implementation_deps = [], **kwargs):
    """A cc_library whose `hdrs` are included as "gort/<package>/<file>".

    Among the libraries of CORE_PACKAGES, a dependency on `//chan` means
    `//chan:core`, so that none of them brings libc's locks into //:core.

    Args:
      name: The target's name.
      copts: Options to add to the shared ones.
      deps: As for cc_library.
      implementation_deps: As for cc_library.
      **kwargs: As for cc_library.
    """
    package = native.package_name()
    top = package.split("/")[0]
    if kwargs.get("hdrs"):
        kwargs.setdefault("include_prefix", package if top == "gort" else "gort/" + package)
    if top in CORE_PACKAGES and not kwargs.get("testonly"):
        deps = _without_libc_locks(deps)
        implementation_deps = _without_libc_locks(implementation_deps)
    if native.package_relative_label(name) in _CORE_OF:
        # The headers are listed again for users who build with `layering_check`.
        cc_library(
            name = name,
            textual_hdrs = kwargs["hdrs"],
            visibility = kwargs["visibility"],
            deps = [":core"] + _LIBC_LOCKS,
        )
        name = "core"
        kwargs["visibility"] = [Label("//:__subpackages__")]
    cc_library(
        name = name,
        copts = _COPTS + copts,
        implementation_deps = implementation_deps,
        deps = deps + [Label("//bazel:requirements")],
        **kwargs
    )

def gort_binary(name, copts = [], **kwargs):
    """A cc_binary with the shared options."""
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def _run_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = launcher, target_file = ctx.executable.program, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all(
        [target[DefaultInfo].default_runfiles for target in [ctx.attr.program] + ctx.attr.data],
    )
    env = {key: ctx.expand_location(value, ctx.attr.data) for key, value in ctx.attr.env.items()}
    return [
        DefaultInfo(executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment = env),
    ]

_run_test = rule(
    doc = "Runs a program or script that is built elsewhere, so that several tests can share it.",
    implementation = _run_test_impl,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "env": attr.string_dict(),
        "program": attr.label(allow_files = True, cfg = "target", executable = True),
    },
    test = True,
)

def _run_tests(name, procs, env = {}, size = "small", **kwargs):
    if not procs:
        _run_test(name = name, env = env, size = size, **kwargs)
        return
    tests = {"%s_p%d" % (name, count): count for count in procs}
    for test, count in tests.items():
        _run_test(name = test, env = env | {"GOMAXPROCS": str(count)}, size = size, **kwargs)
    native.test_suite(
        name = name,
        tags = [tag for tag in kwargs.get("tags", []) if tag == "manual"],
        tests = tests.keys(),
    )

def gort_test(name, srcs, deps = [], procs = [1, 2, 8], copts = [], linkopts = [], **kwargs):
    """A GoogleTest program, `<name>_bin`, that is built once and run at several GOMAXPROCS.

    Args:
      name: The test suite. Its tests are `<name>_p1` and so on.
      srcs: The sources, without a main function.
      deps: Libraries besides GoogleTest.
      procs: The values of GOMAXPROCS. If empty, `name` is one test that leaves it unset.
      copts: Options to add to the shared ones.
      linkopts: As for cc_binary.
      **kwargs: `args`, `data`, `env`, `tags`, `size` (small: 60 s) and the like, as for cc_test.
    """
    implied = [Label("//testing/support:main"), Label("@googletest//:gtest")]
    gort_binary(
        name = name + "_bin",
        testonly = True,
        srcs = srcs,
        copts = copts,
        linkopts = linkopts,
        tags = kwargs.get("tags", []),
        deps = implied + [dep for dep in deps if native.package_relative_label(dep) not in implied],
    )
    _run_tests(name, procs, program = name + "_bin", **kwargs)

def gort_script_test(name, script, procs = [], **kwargs):
    """Runs a script from the root of the runfiles. It passes if it exits with 0.

    Args:
      name: The test, or with `procs` the test suite.
      script: An executable file with a #! line, or a binary target.
      procs: As for gort_test.
      **kwargs: As for gort_test. `args` and `env` may name `data` as `$(rootpath :target)`.
    """
    _run_tests(name, procs, program = script, **kwargs)
