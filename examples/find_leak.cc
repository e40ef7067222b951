// Finding a leak. A search asks three replicas and takes the first answer, so
// the other two wait for ever to give theirs, unless the channel has room.
//
// In a GoogleTest test the LeakCheck alone is enough: it fails the test at the
// end of its scope.
//
// Output:
//   capacity 0: found 2 leaked goroutines:
//   capacity 3: no leak

#include <iostream>
#include <string>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/testing/testing.h"

void AskReplica(int replica, gort::SendChan<int> answers) {
  answers.Send(replica);
}

int Search(int capacity) {
  const auto answers = gort::MakeChan<int>(capacity);
  for (int replica = 0; replica < 3; ++replica)
    gort::Go(AskReplica, replica, answers);
  return answers.Recv();
}

int main() {
  for (const int capacity : {0, 3}) {
    gort::synctest::LeakCheck check;
    Search(capacity);
    const std::string leaks = check.Find();
    std::cerr << leaks;
    std::cout << "capacity " << capacity << ": "
              << (leaks.empty() ? "no leak" : leaks.substr(0, leaks.find('\n')))
              << "\n";
  }
}
