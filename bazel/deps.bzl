"""gort's dependencies for WORKSPACE builds. MODULE.bazel has them for Bzlmod."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":system_library.bzl", "system_library", "system_openssl")

def _github_archive(name, path, sha256, strip_prefix = ""):
    maybe(
        http_archive,
        name = name,
        sha256 = sha256,
        strip_prefix = strip_prefix,
        urls = ["https://github.com/" + path],
    )

# buildifier: disable=unnamed-macro
def gort_deps():
    """Declares each repository that gort needs, unless the workspace has it already.

    Bazel fetches GoogleTest only for builds that use //testing, and brings
    its own @platforms. libbacktrace is the compiler's, if it has one.
    """
    maybe(
        system_library,
        name = "libbacktrace",
        define_if_absent = "GORT_NO_LIBBACKTRACE",
        compiler_header = "backtrace.h",
        libraries = {"libbacktrace": ["backtrace"]},
    )
    _github_archive(
        name = "abseil-cpp",
        path = "abseil/abseil-cpp/releases/download/20250127.1/abseil-cpp-20250127.1.tar.gz",
        sha256 = "b396401fd29e2e679cace77867481d388c807671dc2acc602a0259eeb79b7811",
        strip_prefix = "abseil-cpp-20250127.1",
    )
    _github_archive(
        name = "bazel_skylib",
        path = "bazelbuild/bazel-skylib/releases/download/1.7.1/bazel-skylib-1.7.1.tar.gz",
        sha256 = "bc283cdfcd526a52c3201279cda4bc298652efa898b10b4db0837dc51652756f",
    )
    _github_archive(
        name = "googletest",
        path = "google/googletest/releases/download/v1.15.2/googletest-1.15.2.tar.gz",
        sha256 = "7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926",
        strip_prefix = "googletest-1.15.2",
    )

    # Before 0.1, its defs.bzl would need Protobuf declared too.
    _github_archive(
        name = "rules_cc",
        path = "bazelbuild/rules_cc/releases/download/0.1.5/rules_cc-0.1.5.tar.gz",
        sha256 = "b8b918a85f9144c01f6cfe0f45e4f2838c7413961a8ff23bc0c6cdf8bb07a3b6",
        strip_prefix = "rules_cc-0.1.5",
    )

# buildifier: disable=unnamed-macro
def gort_os_deps():
    """Declares what //os needs besides: the system's liburing, if it has one."""
    maybe(
        system_library,
        name = "liburing",
        define_if_absent = "GORT_NO_LIBURING",
        libraries = {"liburing": ["uring"]},
    )

# buildifier: disable=unnamed-macro
def gort_tls_deps():
    """Declares what //tls needs besides: the system's OpenSSL."""
    maybe(system_openssl, name = "openssl")

# buildifier: disable=unnamed-macro
def gort_dev_deps():
    """Declares what only gort's own benchmarks need."""
    _github_archive(
        name = "google_benchmark",
        path = "google/benchmark/archive/refs/tags/v1.8.5.tar.gz",
        sha256 = "d26789a2b46d8808a48a4556ee58ccc7c497fcd4c0af9b90197674a81e04798a",
        strip_prefix = "benchmark-1.8.5",
    )
