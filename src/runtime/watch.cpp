#include "rushlight/runtime/watch.h"

#include "rushlight/base/device_types.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/pausable.h"
#include "rushlight/runtime/pinned.h"
#include "rushlight/runtime/promise.h"

namespace rushlight::runtime {

std::atomic<int> detail::watchers = 0;

void note(const Use& use) {
  if (use.start == nullptr || use.bytes <= 0) return;
  demand(use.owner);
  if (is_plugin(use.device.type)) return;
  if (const auto segments = PausableSegments::holding(use.start)) {
    segments->refuse_if_paused("the tensor's memory");
  }
  if (use.device.is_cuda()) {
    if (Graph* graph = current_stream(use.device).capture()) graph->use(use.start, use.owner);
  } else if (PinnedBlock* block = PinnedBlock::holding(use.start)) {
    block->settle(use.start, use.bytes, use.version);
  }
}

}  // namespace rushlight::runtime
