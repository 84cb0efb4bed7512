#include "rushlight/base/blocking.h"

namespace rushlight {
namespace {

BlockingHooks installed;

}  // namespace

void set_blocking_hooks(BlockingHooks hooks) { installed = hooks; }

BlockingScope::BlockingScope() : state_(installed.enter != nullptr ? installed.enter() : nullptr) {}

BlockingScope::~BlockingScope() noexcept(false) {
  if (state_ != nullptr) installed.leave(state_);
}

}  // namespace rushlight
