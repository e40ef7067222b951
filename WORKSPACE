workspace(name = "gort")

load("//bazel:deps.bzl", "gort_deps", "gort_dev_deps", "gort_os_deps", "gort_tls_deps")

gort_deps()

gort_os_deps()

gort_tls_deps()

gort_dev_deps()
