#include "rushlight/autograd/saved.h"

#include "rushlight/autograd/history.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/operator.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::autograd {
namespace {

struct HookFrame {
  Ref<SavedHooks> hooks;
  HookFrame* outer;
};

// Plain pointers, so that a thread that ends inside a scope runs no Python code as it exits.
thread_local HookFrame* innermost_hooks = nullptr;
thread_local const Storage* doomed = nullptr;
thread_local uint64_t saved_count = 0;

/// A new handle to the same elements. A subclass that intercepts ops makes its own.
Tensor without_history(const Tensor& tensor) {
  if ((tensor.impl()->layers & bit(Layer::Subclass)) == 0) return tensor.detached();
  static const Operator& detach = find_operator("detach");
  return detach.call({tensor}).as<Tensor>();
}

/// The hook may run a forward pass again, which needs the autocast that derivatives keep off.
Tensor unpacked(const SavedHooks::Packed& packed) {
  Layers& suppressed = thread_state().suppressed;
  const ScopedValue<Layers> as_usual(suppressed, suppressed & ~bit(Layer::Autocast));
  return packed.unpack();
}

/// A derivative relies on the shape that it saved, which `data`, `set_` and a hook can change
/// without counting a write. So a hash of the shape is added to the version that is kept.
uint32_t hash_of_shape(const Tensor& tensor) {
  uint64_t hash = 0;
  for (const int64_t size : tensor.sizes()) hash = (hash + size + 1) * 0x9e3779b97f4a7c15;
  return hash >> 32;
}

[[noreturn]] void fail_changed(const Tensor& tensor, uint32_t expected, bool was_packed) {
  if (was_packed || expected > tensor.version()) {
    fail("a tensor that was saved for backward has had its shape changed to {} by {}",
         tensor.sizes(), was_packed ? "an unpack hook" : "an inplace operation or through .data");
  }
  fail(
      "one of the variables needed for gradient computation has been modified by an inplace "
      "operation: the {} tensor of shape {} is at version {}; expected version {} instead.",
      tensor.dtype(), tensor.sizes(), tensor.version(), expected);
}

}  // namespace

void push_saved_hooks(Ref<SavedHooks> hooks) {
  innermost_hooks = new HookFrame{std::move(hooks), innermost_hooks};
}

void pop_saved_hooks() {
  if (innermost_hooks == nullptr) fail("there are no saved-tensor hooks to remove");
  delete std::exchange(innermost_hooks, innermost_hooks->outer);
}

uint64_t Saved::count() { return saved_count; }
const Storage*& Saved::doomed_storage() { return doomed; }

Saved::Saved(Tensor input) {
  if (!input.defined()) return;
  if (input.impl()->inference) {
    fail(
        "Inference tensors cannot be saved for backward. Clone the tensor to get an ordinary one, "
        "or use no_grad in place of inference_mode.");
  }
  if (input.storage().get() == doomed) {
    const ScopedValue<const Storage*> copying(doomed, nullptr);
    const GradMode recording(true);
    input = handles::clone(input);
  }
  keep(std::move(input));
}

Saved::Saved(const Tensor& result, Node& node, uint32_t index) : producer_(&node), index_(index) {
  keep(without_history(result));
}

void Saved::keep(Tensor tensor) {
  ++saved_count;
  version_ = hash_of_shape(tensor);
  if (innermost_hooks == nullptr) [[likely]] {
    version_ += tensor.version();
    tensor_ = std::move(tensor);
    return;
  }
  const Ref<SavedHooks> hooks = innermost_hooks->hooks;
  const GradMode untracked(false);
  packed_ = hooks->pack(tensor);
  packed_->history = gradient_edge(tensor);
}

Tensor Saved::operator*() const {
  const Ref<SavedHooks::Packed> packed = packed_;
  Tensor tensor = packed ? unpacked(*packed) : tensor_;
  if (!tensor.defined()) return {};
  const uint32_t expected = version_ - hash_of_shape(tensor);
  if (expected != (packed ? 0 : tensor.version())) {
    fail_changed(tensor, expected, static_cast<bool>(packed));
  }
  if (tensor.impl()->wrapper != nullptr || !tensor.storage()->is_unique()) {
    RunningOp::also_uses(tensor);
  }
  if (!packed && (producer_ == nullptr || !is_grad_enabled())) return tensor;
  tensor = without_history(tensor);
  Edge history = producer_ != nullptr ? Edge{Ref<Node>::share(producer_), index_} : packed->history;
  if (history.node && is_inexact(tensor.dtype())) set_history(tensor, std::move(history));
  return tensor;
}

}  // namespace rushlight::autograd
