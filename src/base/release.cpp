#include "rushlight/base/release.h"

#include "rushlight/base/scoped_value.h"
#include "rushlight/base/small_vector.h"

namespace rushlight {

void release_in_turn(Ref<Shared> object) {
  using Queue = SmallVector<Shared*, 8>;
  static thread_local Queue* active = nullptr;
  if (active != nullptr) {
    active->push_back(object.leak());
    return;
  }
  Queue queue{object.leak()};
  const ScopedValue<Queue*> draining(active, &queue);
  while (!queue.empty()) {
    const Shared* next = queue.back();
    queue.pop_back();
    next->release();
  }
}

}  // namespace rushlight
