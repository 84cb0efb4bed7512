#pragma once

// What a device with queues of its own must provide. The rules of streams, captures and memory are
// in this folder, once for all such devices, so nothing here checks its arguments or raises a
// failed Assert.

#include <map>

#include "rushlight/base/error.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/runtime/stream.h"

namespace rushlight::runtime {

/// The work that a capture collected.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Prepares it for `launch`, anew if it was prepared before.
  virtual void instantiate() = 0;
  virtual void launch(Handle stream) = 0;
  /// How many kernels, copies and other steps it has.
  virtual int64_t size() const = 0;
  /// Writes the steps in the language of Graphviz.
  virtual void write_dot(const std::string& path) const = 0;
  /// The driver's own objects, for other libraries.
  virtual Handle graph_handle() const = 0;
  virtual Handle executable_handle() const = 0;
};

/// What programs may ask of a device beyond its Chip.
struct DeviceFacts {
  std::string uuid;  ///< 16 bytes.
  /// By the names of `torch.cuda.get_device_properties`.
  std::map<std::string, int64_t> numbers;
};

struct MemoryBus {
  int64_t clock_khz = 0;
  int64_t width_bits = 0;
};

class Accelerator : public Backend {
 public:
  /// Memory is mapped in multiples of this.
  static constexpr size_t kMappingBytes = 2 << 20;

  explicit Accelerator(Device device) : device_(device) {}

  Device device() const { return device_; }
  virtual DeviceFacts facts() const = 0;
  virtual MemoryBus bus() const = 0;

  /// How many bytes `reserve` could still get, given what all processes hold.
  virtual int64_t free_bytes() = 0;
  /// Host memory that is never paged out, so that transfers need no staging; null if there is none.
  virtual void* reserve_pinned(size_t bytes) = 0;
  virtual void release_pinned(void* memory) noexcept = 0;

  /// Goes to this thread's current stream. A capture keeps an upload's bytes as they are now.
  void copy(void* to, const void* from, size_t bytes, Transfer transfer) final;
  /// Waits for every stream.
  void synchronize() final;
  /// Raises the first Assert that has failed so far, and forgets it.
  virtual void raise_fault() = 0;

  /// Priorities run from 0 down to this, the most urgent.
  virtual int most_urgent_priority() = 0;
  /// A stream that the default one neither waits for nor holds up.
  virtual Handle create_stream(int priority) = 0;
  virtual int priority_of(Handle stream) = 0;
  virtual bool is_idle(Handle stream) = 0;
  virtual void wait_for_stream(Handle stream) = 0;
  virtual void wait_for_all_streams() = 0;
  /// Each does most or all of the matching wait in a way that Ctrl-C can end, and comes before it
  /// where a program asks to wait. No lock may be held.
  virtual void await_stream(Handle /*stream*/) {}
  virtual void await_all_streams() {}
  virtual void await_event(Handle /*event*/) {}
  /// Keeps `stream` busy for that many clock cycles.
  virtual void spin(Handle stream, int64_t cycles) = 0;

  virtual Handle create_event(const Event::Options& options) = 0;
  virtual void destroy_event(Handle event) noexcept = 0;
  /// `as_step` makes this a step of the capture, rather than an edge between its steps.
  virtual void record(Handle event, Handle stream, bool as_step) = 0;
  /// The event may be another device's.
  virtual void hold_until(Handle stream, Handle event, bool as_step) = 0;
  virtual bool has_happened(Handle event) = 0;
  virtual void wait_for_event(Handle event) = 0;
  virtual double milliseconds_between(Handle start, Handle end) = 0;

  /// To or from any host memory, which is done with on return.
  virtual void copy_with_host(void* to, const void* from, size_t bytes, Transfer transfer,
                              Handle stream) = 0;
  /// Returns at once. Host memory must be pinned.
  virtual void start_copy(void* to, const void* from, size_t bytes, Transfer transfer,
                          Handle stream) = 0;
  virtual void start_copy_to(Accelerator& peer, void* to, const void* from, size_t bytes,
                             Handle stream) = 0;
  virtual bool can_access(Accelerator& peer) = 0;

  virtual void begin_capture(Handle stream) = 0;
  /// The capture is over even if this raises. Null if a stream that joined it was not waited for.
  virtual std::unique_ptr<Recording> end_capture(Handle stream) = 0;

  /// Addresses without memory; null if there are none.
  virtual void* reserve_addresses(size_t bytes) = 0;
  virtual void release_addresses(void* start, size_t bytes) noexcept = 0;
  /// Puts memory behind a whole range of addresses; false if there is none.
  virtual bool map(void* start, size_t bytes) = 0;
  /// No work that uses the range may be under way.
  virtual void unmap(void* start, size_t bytes) noexcept = 0;

 private:
  Device device_;
};

/// For clean-up, which must go on where the device has failed or was left behind by `fork`.
template <class Body>
void attempt(const Body& body) noexcept {
  try {
    body();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// The backend of a resolved device. Raises if it has no streams.
Accelerator& accelerator(Device device);

}  // namespace rushlight::runtime
