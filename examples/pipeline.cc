// A pipeline with an endless source. Cancelling the context ends every stage,
// wherever it is blocked.
//
// Output:
//   1
//   4
//   9
//   16
//   stopped: context canceled

#include <cstdint>
#include <iostream>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"

// Returns false if the context ended first.
bool Emit(const gort::context::Context& ctx, gort::SendChan<int64_t> out,
          int64_t value) {
  return gort::Select(gort::Send(out, value), gort::Recv(ctx.Done())) == 0;
}

void Count(gort::context::Context ctx, gort::SendChan<int64_t> out) {
  for (int64_t n = 1; Emit(ctx, out, n);) ++n;
  out.Close();
}

void Square(gort::context::Context ctx, gort::RecvChan<int64_t> in,
            gort::SendChan<int64_t> out) {
  for (int64_t n : in) {
    if (!Emit(ctx, out, n * n)) break;
  }
  out.Close();
}

int main() {
  return gort::Main([] {
    auto [ctx, cancel] = gort::context::WithCancel(gort::context::Background());
    auto numbers = gort::MakeChan<int64_t>(),
         squares = gort::MakeChan<int64_t>();
    gort::sync::WaitGroup stages;
    stages.Go([=] { Count(ctx, numbers); });
    stages.Go([=] { Square(ctx, numbers, squares); });

    for (int64_t square : squares) {
      if (square > 20) break;
      std::cout << square << "\n";
    }
    cancel();
    stages.Wait();
    std::cout << "stopped: " << ctx.Err().message() << "\n";
  });
}
