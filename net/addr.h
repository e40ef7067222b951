// Addresses, and looking them up.
//
//   auto listener = net::Listen("tcp", "127.0.0.1:0");  // Any free port.
//   int port = listener->Addr().Port();
//   auto conn = net::Dial("tcp", listener->Addr().String());
//
// Calls that can wait: ResolveAddr and LookupHost.

#ifndef GORT_NET_ADDR_H_
#define GORT_NET_ADDR_H_

#include <compare>
#include <cstddef>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/errors/any_text.h"
#include "gort/net/internal/endpoint.h"

namespace gort::net {

// Go's TCPAddr, UDPAddr and UnixAddr in one value, which can be ordered and
// hashed. Null by default; a null one answers with empty strings and port 0.
class Addr {
 public:
  Addr() = default;
  Addr(std::nullptr_t) {}
  explicit Addr(internal::Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  // "tcp", "udp", "unix", "unixgram", "unixpacket" or "pipe".
  std::string_view Network() const;

  // "127.0.0.1:80", "[fe80::1%eth0]:80", a path, or "@" for an unnamed socket.
  std::string String() const { return endpoint_.ToString(); }

  // "127.0.0.1" or "fe80::1%eth0". IPv4 is never shown in its IPv6 form.
  std::string IP() const { return endpoint_.Host(); }
  int Port() const { return endpoint_.port; }

  explicit operator bool() const { return *this != nullptr; }
  auto operator<=>(const Addr&) const = default;

  template <typename H>
  friend H AbslHashValue(H hash, const Addr& addr) {
    return H::combine(std::move(hash), addr.endpoint_);
  }
  friend std::ostream& operator<<(std::ostream& out, const Addr& addr);

 private:
  friend class PacketConn;
  friend struct Dialer;

  internal::Endpoint endpoint_;
};

// Go's ResolveTCPAddr, ResolveUDPAddr and ResolveUnixAddr. Of a name's several
// addresses it prefers IPv4.
absl::StatusOr<Addr> ResolveAddr(AnyText network, AnyText address);

// The IP addresses of `host`, from getaddrinfo; a literal comes back as it is.
// Callers that want the same name at once share one look-up, which takes a
// thread but no P. At most 500 run at a time. If `ctx` ends first the call
// returns, and a look-up that has begun is left to finish.
absl::StatusOr<std::vector<std::string>> LookupHost(AnyText host);
absl::StatusOr<std::vector<std::string>> LookupHost(const context::Context& ctx,
                                                    AnyText host);

// "[::1]:80" to {"::1", "80"}, and back.
absl::StatusOr<std::pair<std::string, std::string>> SplitHostPort(
    AnyText address);
std::string JoinHostPort(AnyText host, AnyText port);

}  // namespace gort::net

#endif  // GORT_NET_ADDR_H_
