// An epoll loop that also serves a channel. An epoll descriptor is readable
// when it has events, so the loop waits for it in a select, and then polls it.
//
// Output:
//   command: greet
//   pipe: hello
//   command: hang up
//   pipe: closed

#include <sys/epoll.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <string>
#include <string_view>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/net/ready.h"
#include "gort/time/time.h"

using namespace std::chrono_literals;

int main() {
  int ends[2];
  const int epoll = epoll_create1(0);
  if (epoll < 0 || pipe(ends) != 0) return 1;
  epoll_event event = {.events = EPOLLIN, .data = {.fd = ends[0]}};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) != 0) return 1;

  const auto commands = gort::MakeChan<std::string>();
  const auto greeted = gort::MakeChan<gort::Unit>();
  gort::Go([=] {
    commands.Send("greet");
    greeted.Recv();
    commands.Send("hang up");
  });

  for (std::string command;;) {
    switch (gort::Select(gort::Recv(commands, &command),
                         gort::Recv(gort::net::WhenReadable(epoll)),
                         gort::time::Timeout(1min))) {
      case 0:
        std::cout << "command: " << command << "\n";
        if (command == "hang up") {
          close(ends[1]);
        } else if (write(ends[1], "hello", 5) != 5) {
          return 1;
        }
        break;
      case 1:
        while (epoll_wait(epoll, &event, 1, /*timeout=*/0) == 1) {
          char buffer[64];
          const ssize_t size = read(event.data.fd, buffer, sizeof buffer);
          if (size <= 0) {
            std::cout << "pipe: closed\n";
            return 0;
          }
          std::cout << "pipe: " << std::string_view(buffer, size) << "\n";
          greeted.Close();
        }
        break;
      case 2:
        return 1;
    }
  }
}
