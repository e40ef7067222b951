// An event loop that owns its state, so it needs no lock: an auction that ends
// when 20 ms pass without a bid after the last call.
//
// Output:
//   last call at 35
//   sold to bidder 3 for 35

#include <chrono>
#include <cstdio>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/time/time.h"

using namespace std::chrono_literals;

struct Bid {
  int bidder = 0;
  int amount = 0;
};

Bid RunAuction(gort::RecvChan<Bid> bids, gort::RecvChan<gort::Unit> last_call) {
  Bid best;
  gort::RecvChan<gort::time::Time> hammer;  // A nil channel is never ready.
  for (;;) {
    Bid bid;
    switch (gort::Select(gort::Recv(bids, &bid), gort::Recv(last_call),
                         gort::Recv(hammer))) {
      case 0:
        if (bid.amount > best.amount) best = bid;
        if (hammer != nullptr) hammer = gort::time::After(20ms);
        break;
      case 1:
        std::printf("last call at %d\n", best.amount);
        last_call = nullptr;  // A closed one always is.
        hammer = gort::time::After(20ms);
        break;
      case 2:
        return best;
    }
  }
}

int main() {
  return gort::Main([] {
    auto bids = gort::MakeChan<Bid>();
    auto last_call = gort::MakeChan<gort::Unit>();
    gort::Go([=] {
      gort::sync::WaitGroup bidders;
      for (int id = 1; id <= 3; ++id) {
        bidders.Go([=] {
          for (int raise = 1; raise <= 5; ++raise) {
            bids.Send({id, 10 * id + raise});
          }
        });
      }
      bidders.Wait();
      last_call.Close();
    });
    const Bid winner = RunAuction(bids, last_call);
    std::printf("sold to bidder %d for %d\n", winner.bidder, winner.amount);
  });
}
