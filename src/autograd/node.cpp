#include "rushlight/autograd/node.h"

#include "rushlight/base/device_types.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/runtime/stream.h"
#include "rushlight/tensor/batch.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::autograd {
namespace {

std::atomic<uint64_t> next_sequence = 0;

}  // namespace

Tensor Gradients::operator[](size_t i) const {
  if (arrived(i)) return incoming_[i];
  const Output& output = node_.outputs[i];
  Tensor zeros = Tensor::empty(output.sizes, output.dtype, output.device);
  handles::fill_(zeros, 0);
  return zeros;
}

Node::Node() : sequence(next_sequence.fetch_add(1, std::memory_order_relaxed)) {}

Edge Node::add_output(const Tensor& result) {
  outputs.push_back(result.defined() ? Output{result.sizes(), result.dtype(), result.device()}
                                     : Output{});
  if (stream == nullptr && result.defined() && is_accelerator(result.device().type)) {
    stream = &runtime::current_stream(result.device());
  }
  if (result.defined() && is_batched(result)) {
    for (const BatchDim& dim : batch_dims(result)) outputs.back().batch_levels.push_back(dim.level);
  }
  return {Ref<Node>::share(this), static_cast<uint32_t>(outputs.size() - 1)};
}

void Node::announce() {
  if (Watcher* watching = watcher().load(std::memory_order_relaxed)) watching->made(*this);
}

std::atomic<Watcher*>& watcher() {
  static std::atomic<Watcher*> current = nullptr;
  return current;
}

void Node::destroy() const {
  // Deleting a node releases the ones before it. Queueing those keeps a long chain off the stack.
  using Queue = SmallVector<const Node*, 8>;
  static thread_local Queue* active = nullptr;
  if (active != nullptr) {
    active->push_back(this);
    return;
  }
  Queue queue{this};
  const ScopedValue<Queue*> draining(active, &queue);
  while (!queue.empty()) {
    const Node* node = queue.back();
    queue.pop_back();
    delete node;
  }
}

}  // namespace rushlight::autograd
