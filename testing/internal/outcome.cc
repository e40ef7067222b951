#include "gort/testing/internal/outcome.h"

#include <cstdint>
#include <span>

namespace gort::internal {

RunOutcome::Signature RunOutcome::MakeSignature() const {
  Signature signature = {verdict, {}};
  for (const Survivor& survivor : survivors) {
    if (!survivor.blocked && !survivor.is_culprit) continue;
    const std::span<const uintptr_t> pcs = survivor.snapshot.traceback.pcs();
    signature.second.emplace(pcs.begin(), pcs.end());
    if (survivor.is_culprit) break;
  }
  return signature;
}

}  // namespace gort::internal
