#pragma once

namespace rushlight {

/// Lets an embedding interpreter give up its global lock while this thread waits or computes.
struct BlockingHooks {
  void* (*enter)() = nullptr;
  void (*leave)(void* state) = nullptr;
};

void set_blocking_hooks(BlockingHooks hooks);

/// Wraps work that may take long: a large CPU kernel, a compilation, a wait for a device. No tensor
/// may be touched inside, and no lock may be held when it ends. Scopes may nest.
class BlockingScope {
 public:
  BlockingScope();
  ~BlockingScope() noexcept(false);  // The interpreter may end a daemon thread by unwinding it.
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;

 private:
  void* state_;
};

}  // namespace rushlight
