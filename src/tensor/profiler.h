#pragma once

// Records when the ops of one thread start and end.

#include <string>
#include <vector>

#include "rushlight/tensor/box.h"

namespace rushlight {

struct ProfiledEvent {
  std::string name;
  int64_t parent;  ///< The index of the enclosing event, or -1.
  int64_t start;   ///< Nanoseconds on the monotonic clock.
  int64_t end;
  /// How long the thread then waited for the GPU; 0 unless that was asked for.
  int64_t device_wait = 0;
  std::vector<Shape> input_shapes;
};

/// With `wait_for_device`, each op waits for the current GPU, which times the kernels it launched.
void start_profiling(bool record_shapes, bool wait_for_device);
/// In the order in which they started. Those that are still open end now.
std::vector<ProfiledEvent> stop_profiling();
inline bool is_profiling() { return (thread_state().forced & bit(Layer::Profiler)) != 0; }

/// Does nothing unless the thread is being profiled.
void open_profiled_range(std::string name, List<Box> arguments = {});
void close_profiled_range();

class ProfiledRange {
 public:
  explicit ProfiledRange(std::string name, List<Box> arguments = {}) {
    open_profiled_range(std::move(name), arguments);
  }
  ~ProfiledRange() { close_profiled_range(); }
  ProfiledRange(const ProfiledRange&) = delete;
  ProfiledRange& operator=(const ProfiledRange&) = delete;
};

}  // namespace rushlight
