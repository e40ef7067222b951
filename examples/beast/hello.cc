// HTTP by Boost.Beast over a net::Conn. Beast's blocking calls park only their
// goroutine, and the same code serves plain connections and TLS.
//
//   hello              # Plain.
//   hello CERT KEY     # TLS, with a self-signed certificate for 127.0.0.1.
//
// Output:
//   200 Hello, /one
//   200 Hello, /two

#include <boost/beast/core/buffers_prefix.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/gort.h"
#include "gort/net/net.h"
#include "gort/time/time.h"
#include "gort/tls/tls.h"

namespace {

namespace beast = boost::beast;
namespace http = beast::http;
namespace net = gort::net;
namespace tls = gort::tls;

// A Conn as Beast's SyncReadStream and SyncWriteStream.
struct Stream {
  size_t read_some(const auto& buffers, beast::error_code& code) const {
    const boost::asio::mutable_buffer first = beast::buffers_front(buffers);
    return Report(conn.Read(first.data(), first.size()), code);
  }
  size_t write_some(const auto& buffers, beast::error_code& code) const {
    // Beast offers each header field as a buffer. Joined, they take one write.
    const auto some = beast::buffers_prefix(64 << 10, buffers);
    return Report(conn.Write(beast::buffers_to_string(some)), code);
  }
  // Beast wants these two declared, but its HTTP functions never call them.
  size_t read_some(const auto& buffers) const;
  size_t write_some(const auto& buffers) const;

  static size_t Report(const net::IoResult& result, beast::error_code& code) {
    if (result.err.ok()) {
      code = {};
    } else if (net::IsEof(result.err)) {
      code = boost::asio::error::eof;
    } else {
      code.assign(net::IsTimeout(result.err) ? ETIMEDOUT : EIO,
                  boost::system::generic_category());
    }
    return result.n;
  }

  net::Conn conn;
};

void Answer(Stream stream) {
  beast::flat_buffer buffer;
  beast::error_code code;
  for (bool more = true; more && !code;) {
    // For TLS, the first deadline covers the handshake too.
    stream.conn.SetDeadline(gort::time::Now() + std::chrono::seconds(30))
        .IgnoreError();
    http::request<http::string_body> request;
    http::read(stream, buffer, request, code);
    if (code) break;
    http::response<http::string_body> response(http::status::ok,
                                               request.version());
    response.set(http::field::content_type, "text/plain");
    response.body() = "Hello, " + std::string(request.target());
    more = request.keep_alive();
    response.keep_alive(more);
    response.prepare_payload();
    http::write(stream, response, code);
  }
  stream.conn.Close().IgnoreError();
}

void Ask(Stream stream) {
  beast::flat_buffer buffer;
  for (const char* target : {"/one", "/two"}) {
    http::request<http::string_body> request(http::verb::get, target, 11);
    request.set(http::field::host, "127.0.0.1");
    http::write(stream, request);
    http::response<http::string_body> response;
    http::read(stream, buffer, response);
    std::cout << response.result_int() << ' ' << response.body() << '\n';
  }
  stream.conn.Close().IgnoreError();
}

}  // namespace

// `value()` throws if there is an error, which ends this small program.
int main(int argc, char** argv) {
  return gort::Main([&] {
    net::Listener listener = net::Listen("tcp", "127.0.0.1:0").value();
    net::Conn conn = net::Dial("tcp", listener.Addr().String()).value();
    if (argc == 3) {
      std::ifstream cert(argv[1]);
      const tls::Config config = {
          .Certificates = {tls::LoadX509KeyPair(argv[1], argv[2]).value()},
          .RootCAs = std::string(std::istreambuf_iterator(cert), {}),
          .ServerName = "127.0.0.1"};
      listener = tls::NewListener(listener, config);
      conn = tls::Client(conn, config);
    }
    gort::Go(Answer, Stream{listener.Accept().value()});
    Ask({conn});
  });
}
