#include "rushlight/runtime/promise.h"

#include <vector>

#include "rushlight/runtime/watch.h"

namespace rushlight::runtime {
namespace {

struct Promise;

std::vector<Promise*>& promises() {
  static auto* const open = new std::vector<Promise*>;  // They may outlive statics.
  return *open;
}

struct Promise final : Shared {
  Promise(Ref<Shared> owner, std::function<void()> fulfil)
      : owner(std::move(owner)), fulfil(std::move(fulfil)) {
    promises().push_back(this);
    start_watching();
  }
  ~Promise() override {
    std::erase(promises(), this);
    stop_watching();
  }

  Ref<Shared> owner;
  std::function<void()> fulfil;
};

}  // namespace

Ref<Shared> promise(Ref<Shared> owner, std::function<void()> fulfil) {
  return make_ref<Promise>(std::move(owner), std::move(fulfil));
}

void demand(const Shared& owner) {
  std::vector<Ref<Promise>> due;
  for (Promise* each : promises()) {
    if (each->owner.get() == &owner) due.push_back(Ref<Promise>::share(each));
  }
  for (const Ref<Promise>& each : due) each->fulfil();
}

}  // namespace rushlight::runtime
