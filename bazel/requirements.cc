// Compiled before anything that uses gort, so that an unfit build fails once.

#include <cstddef>  // For the C library's version.

#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "gort supports only Linux, on x86-64 and aarch64"
#elif __cplusplus < 202002L
#error "gort needs C++20: add `build --cxxopt=-std=c++20` to your .bazelrc"
#elif !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 234
#error "gort needs glibc 2.34 or later"
#elif !defined(__cpp_exceptions)
#error "gort needs exceptions: remove -fno-exceptions"
#endif
