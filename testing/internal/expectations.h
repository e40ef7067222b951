// Makes a failed GoogleTest expectation end the explored run that it is in.

#ifndef GORT_TESTING_INTERNAL_EXPECTATIONS_H_
#define GORT_TESTING_INTERNAL_EXPECTATIONS_H_

namespace gort::internal {

// GoogleTest has one reporter for all threads, and no way to pass a result on.
// So while any interceptor lives, results from elsewhere are kept, and the last
// interceptor to go reports them.
class [[nodiscard]] ExpectationInterceptor {
 public:
  ExpectationInterceptor();
  ExpectationInterceptor(const ExpectationInterceptor&) = delete;
  ExpectationInterceptor& operator=(const ExpectationInterceptor&) = delete;
  ~ExpectationInterceptor();
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_EXPECTATIONS_H_
