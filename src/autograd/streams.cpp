#include "rushlight/autograd/streams.h"

#include <algorithm>

#include "rushlight/autograd/history.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/device_memory.h"

namespace rushlight::autograd {
namespace {

bool is_on_gpu(const Tensor& gradient) {
  return gradient.defined() && is_accelerator(gradient.device().type);
}

void record_stream(const Tensor& tensor, runtime::Stream& stream) {
  runtime::DeviceMemory::of(tensor.device()).record_stream(tensor.storage()->data(), stream);
}

}  // namespace

PassStreams::PassStreams() : active_(runtime::has_side_streams()) {
  for (int slot = 0; active_ && slot < kAcceleratorSlots; ++slot) {
    callers_[slot] = &runtime::current_stream(accelerator_at(slot));
  }
}

PassStreams::~PassStreams() {
  for (runtime::Stream* stream : borrowed_) {
    runtime::attempt([&] { callers(stream->device()).wait(*stream); });
  }
}

runtime::Stream& PassStreams::callers(Device device) const {
  return *callers_[accelerator_slot(device)];
}

runtime::Stream* PassStreams::stream_of(const Node& node) {
  if (!active_ || node.stream == nullptr) return nullptr;
  runtime::Stream& caller = callers(node.stream->device());
  // A leaf belongs to no one forward pass, and what reads its `grad` runs on the caller's stream.
  // Nor may a step fall outside the caller's capture, or into another.
  if (is_accumulator(node) || node.stream->capture() != caller.capture()) return &caller;
  if (node.stream != &caller &&
      std::find(borrowed_.begin(), borrowed_.end(), node.stream) == borrowed_.end()) {
    node.stream->wait(caller);
    borrowed_.push_back(node.stream);
  }
  return node.stream;
}

void PassStreams::hand_over(const Tensor& gradient, const Node& node) {
  if (!active_ || !is_on_gpu(gradient)) return;
  runtime::Stream* consumer = stream_of(node);
  if (consumer == nullptr || consumer->device() != gradient.device()) {
    consumer = &callers(gradient.device());
  }
  runtime::Stream& producer = runtime::current_stream(gradient.device());
  if (consumer == &producer) return;
  consumer->wait(producer);
  record_stream(gradient, *consumer);
}

void PassStreams::hand_back(const Tensor& gradient) const {
  if (!borrowed_.empty() && is_on_gpu(gradient))
    record_stream(gradient, callers(gradient.device()));
}

}  // namespace rushlight::autograd
