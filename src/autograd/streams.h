#pragma once

#include <array>
#include <vector>

#include "rushlight/autograd/node.h"
#include "rushlight/base/device_types.h"
#include "rushlight/runtime/stream.h"

namespace rushlight::autograd {

/// Runs each step of one backward pass on the stream of its forward op. To its caller the pass is
/// like any other op: it follows what the current streams were given before, and precedes the rest.
class PassStreams {
 public:
  PassStreams();
  ~PassStreams();
  PassStreams(const PassStreams&) = delete;
  PassStreams& operator=(const PassStreams&) = delete;

  /// Null if the node has none, or while there is only one stream.
  runtime::Stream* stream_of(const Node& node);
  /// Makes a gradient from the current stream safe to use on that of `node`.
  void hand_over(const Tensor& gradient, const Node& node);
  /// Makes a gradient that the caller gets safe to use on its stream, once the pass has ended.
  void hand_back(const Tensor& gradient) const;

 private:
  runtime::Stream& callers(Device device) const;

  bool active_;
  std::array<runtime::Stream*, kAcceleratorSlots> callers_{};
  std::vector<runtime::Stream*> borrowed_;
};

}  // namespace rushlight::autograd
