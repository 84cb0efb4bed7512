#pragma once

#include "rushlight/tensor/box.h"

namespace rushlight {

/// An op that this thread is in the middle of. Each dispatch makes one, on the stack.
///
/// An op checks its tensors once, and then relies on their shapes and addresses. While it is
/// suspended in a BlockingScope, other Python code runs, and these records keep that from pulling
/// the tensors away. They are read only under the interpreter's lock.
class RunningOp {
 public:
  /// A record without a name stands between ops that have nothing to do with each other.
  RunningOp(std::string_view name, List<Box> arguments, bool in_place = false)
      : name_(name),
        arguments_(arguments),
        in_place_(in_place),
        top_(innermost),
        outer_(std::exchange(top_, this)) {}
  ~RunningOp() { top_ = outer_; }
  RunningOp(const RunningOp&) = delete;
  RunningOp& operator=(const RunningOp&) = delete;

  /// The op that the program called, of which this thread's innermost is a part.
  static std::string_view called_name();
  /// Whether this thread is overwriting a tensor that the program can see.
  static bool is_overwriting();
  /// Counts a tensor that is no argument among those of this thread's innermost op.
  static void also_uses(const Tensor& tensor);

  /// An embedding interpreter calls these just before it gives up its lock, and once it has it
  /// back.
  static void suspend();
  static void resume();

  /// Raises if a suspended op uses `tensor`, unless `next` has its geometry. The op then keeps the
  /// present storage alive.
  static void check_rebinding(const Tensor& tensor, const Tensor& next);
  /// Raises if a suspended op uses the memory that `doing` would move.
  static void check_moving(const Storage& storage, std::string_view doing);

 private:
  template <class Test>
  bool uses(const Test& test) const;

  static constinit thread_local RunningOp* innermost;

  std::string_view name_;
  List<Box> arguments_;
  bool in_place_;
  int32_t suspensions_ = 0;
  RunningOp*& top_;
  RunningOp* outer_;
  RunningOp* next_suspended_ = nullptr;
  Tensors held_;
};

}  // namespace rushlight
