// The tests that every kind of Conn must pass. To run them over yours, depend
// on //net:conn_suite, and write in namespace gort::net:
//
//   INSTANTIATE_TEST_SUITE_P(, AnyConn,
//                            testing::Values(ConnKind{"Mine", ConnectMine}),
//                            testing::PrintToStringParamName());

#ifndef GORT_NET_CONN_SUITE_H_
#define GORT_NET_CONN_SUITE_H_

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>

#include "gort/net/test_support.h"

namespace gort::net {

struct ConnKind {
  friend std::ostream& operator<<(std::ostream& out, const ConnKind& kind) {
    return out << kind.name;
  }

  std::string name;
  // Makes a connection that holds less than kFlood from client to server.
  std::function<Pair()> connect;
  // Whether bytes travel in records, as over TLS. Then a Write that times out
  // is the last, and a stream that stops in a record ends in ErrUnexpectedEof.
  bool framed = false;
};

class AnyConn : public testing::TestWithParam<ConnKind> {
 protected:
  static Pair Connect() { return GetParam().connect(); }
};

// Sends a few bytes, and checks that they arrive.
void ExpectToCarry(const Conn& from, const Conn& to);

}  // namespace gort::net

#endif  // GORT_NET_CONN_SUITE_H_
