# What the Bazel Central Registry builds before it accepts a release.
# tools/release copies this file.
matrix:
  platform: [ubuntu2404, ubuntu2404_arm64]
  bazel: [7.x, 8.x, 9.x]
tasks:
  verify_targets:
    name: Build the libraries
    platform: ${{ platform }}
    bazel: ${{ bazel }}
    build_flags:
      - --cxxopt=-std=c++20
    build_targets:
      - "@gort"
      - "@gort//:core"
      - "@gort//os"
      - "@gort//testing"
      - "@gort//tls"
