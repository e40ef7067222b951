// Tests of concurrent code: Go's testing/synctest, a leak check like goleak,
// and a search of schedules. docs/testing.md shows what each one prints.
//
// Calls that can wait: Test, Wait, Explore, and LeakCheck's destructor and
// Find.
//
//   TEST(CacheTest, EntryExpires) {
//     synctest::Test([] {
//       Cache cache(/*lifetime=*/1h);
//       cache.Put("key");
//       time::Sleep(1h);  // Takes no real time.
//       synctest::Wait();
//       EXPECT_FALSE(cache.Has("key"));
//     });
//   }

#ifndef GORT_TESTING_TESTING_H_
#define GORT_TESTING_TESTING_H_

#include "gort/testing/explore.h"   // IWYU pragma: export
#include "gort/testing/leaks.h"     // IWYU pragma: export
#include "gort/testing/synctest.h"  // IWYU pragma: export

#endif  // GORT_TESTING_TESTING_H_
