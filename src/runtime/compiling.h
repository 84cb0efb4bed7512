#pragma once

namespace rushlight::runtime {

/// Held while a thread compiles or loads code. `fork` waits for the end of every such scope, since
/// the child would inherit LLVM's and the loader's locks as taken. Scopes must not nest, and no
/// interpreter's lock may be asked for inside one.
class Compiling {
 public:
  Compiling();
  ~Compiling();
  Compiling(const Compiling&) = delete;
  Compiling& operator=(const Compiling&) = delete;

 private:
  bool locked_;
};

/// Waits for the other threads' scopes, and lets them start no more. For a process that is about to
/// destroy the static objects that they use.
void stop_compiling();

}  // namespace rushlight::runtime
