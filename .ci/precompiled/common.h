// What most of gort's files include. A file takes longer to compile for each
// header here that it does not use, so keep the list short.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The system's Abseil is for libstdc++.
#if defined(__GLIBCXX__)
#include "absl/functional/function_ref.h"
#if !defined(GORT_PRECOMPILED_RUNTIME)
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#endif
#endif

#if defined(GORT_PRECOMPILED_TEST)
#include <thread>

#include "gtest/gtest.h"
#endif
