// An Asio server whose work is done by goroutines. One coroutine gives them
// each request, and another takes their replies by AsyncSelect, so Asio's one
// thread never blocks, and only it touches the sockets.
//
// Output:
//   olleh
//   dlrow

#include <algorithm>
#include <boost/asio.hpp>
#include <coroutine>
#include <exception>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>  // Asio 1.81 forgets it.

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/interop/coro.h"

namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

struct Reply {
  std::shared_ptr<tcp::socket> socket;
  std::string text;
};

// The program's own coroutine type. asio::awaitable awaits only what Asio
// knows.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

asio::awaitable<void> Read(std::shared_ptr<tcp::socket> socket,
                           gort::SendChan<Reply> replies) {
  std::string line;
  const size_t size = co_await asio::async_read_until(
      *socket, asio::dynamic_buffer(line, 1024), '\n', asio::use_awaitable);
  line.resize(size);
  gort::Go([replies, reply = Reply{std::move(socket), line}]() mutable {
    std::reverse(reply.text.begin(), reply.text.end() - 1);
    replies.Send(std::move(reply));
  });
}

asio::awaitable<void> Write(Reply reply) {
  co_await asio::async_write(*reply.socket, asio::buffer(reply.text),
                             asio::use_awaitable);
}

asio::awaitable<void> Accept(tcp::acceptor& acceptor,
                             gort::SendChan<Reply> replies) {
  for (;;) {
    auto socket = std::make_shared<tcp::socket>(
        co_await acceptor.async_accept(asio::use_awaitable));
    asio::co_spawn(acceptor.get_executor(), Read(std::move(socket), replies),
                   asio::detached);
  }
}

Detached Answer(tcp::acceptor& acceptor, gort::RecvChan<Reply> replies,
                gort::RecvChan<gort::Unit> quit) {
  const auto executor = acceptor.get_executor();
  const auto post = [executor](std::function<void()> fn) {
    asio::post(executor, std::move(fn));
  };
  Reply reply;
  while (co_await gort::AsyncSelect(post, gort::Recv(replies, &reply),
                                    gort::Recv(quit)) == 0) {
    asio::co_spawn(executor, Write(std::move(reply)), asio::detached);
  }
  acceptor.close();
}

}  // namespace

int main() {
  asio::io_context io;
  tcp::acceptor acceptor(io, {asio::ip::address_v4::loopback(), 0});
  const auto replies = gort::MakeChan<Reply>();
  const auto quit = gort::MakeChan<gort::Unit>();
  asio::co_spawn(io, Accept(acceptor, replies), asio::detached);
  Answer(acceptor, replies, quit);

  std::thread client([quit, address = acceptor.local_endpoint()] {
    for (const char* word : {"hello", "world"}) {
      tcp::iostream server(address);
      std::string line;
      server << word << std::endl;
      std::getline(server, line);
      std::cout << line << "\n";
    }
    quit.Close();
  });
  io.run();
  client.join();
}
