#pragma once

#include <mutex>
#include <optional>

#include "rushlight/backends/simulator/memory.h"
#include "rushlight/backends/simulator/queue.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/window.h"

namespace rushlight::simulator {

using runtime::Handle;

/// All of a simulated device but its kernels: memory, streams, events and graphs.
///
/// The default stream runs a kernel at once, unless it is behind already: after a spin, a copy that
/// the host does not wait for, or a wait for another stream. Every other stream is always behind.
class Machine : public runtime::Accelerator, public runtime::WindowSource {
 public:
  using Accelerator::Accelerator;

  /// Gives `work` to this thread's current stream. What it raises when it runs later is kept for
  /// the next synchronisation.
  void submit(std::string name, std::function<void()> work);

  runtime::DeviceFacts facts() const override;
  void raise_fault() final;

  void* reserve(size_t bytes) override;
  void release(void* memory, size_t bytes) noexcept override;
  runtime::MemoryBus bus() const override;
  int64_t free_bytes() override;
  void* reserve_pinned(size_t bytes) override;
  void release_pinned(void* memory) noexcept override;
  void* reserve_addresses(size_t bytes) override;
  void release_addresses(void* start, size_t bytes) noexcept override;
  bool map(void* start, size_t bytes) override;
  void unmap(void* start, size_t bytes) noexcept override;
  Ref<runtime::Window> create_window(int64_t bytes) override;
  Ref<runtime::Window> open_window(const runtime::Ticket& ticket) override;

  void copy_with_host(void* to, const void* from, size_t bytes, runtime::Transfer transfer,
                      Handle stream) override;
  void start_copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer,
                  Handle stream) override;
  void start_copy_to(Accelerator& peer, void* to, const void* from, size_t bytes,
                     Handle stream) override;
  bool can_access(Accelerator& peer) override { return &peer != this; }

  int most_urgent_priority() override { return -5; }
  Handle create_stream(int priority) override;
  int priority_of(Handle /*stream*/) override { return 0; }
  bool is_idle(Handle stream) override;
  void wait_for_stream(Handle stream) override;
  void wait_for_all_streams() override;
  void spin(Handle stream, int64_t cycles) override;

  Handle create_event(const runtime::Event::Options& options) override;
  void destroy_event(Handle event) noexcept override;
  void record(Handle event, Handle stream, bool as_step) override;
  void hold_until(Handle stream, Handle event, bool as_step) override;
  bool has_happened(Handle event) override;
  void wait_for_event(Handle event) override;
  double milliseconds_between(Handle start, Handle end) override;

  void begin_capture(Handle stream) override;
  std::unique_ptr<runtime::Recording> end_capture(Handle stream) override;

 protected:
  virtual void raise_failed_assertion() = 0;

  /// Guards `memory_`, and is held while work runs.
  std::mutex mutex_;
  GlobalMemory memory_;

 private:
  static constexpr int64_t kClockKhz = 2'000'000;

  class Replayable;
  class SharedWindow;
  /// What a capture has collected from each of its streams.
  using Lanes = std::deque<Queue>;
  struct StreamState {
    Queue queue;
    std::shared_ptr<Lanes> capture;
    Queue* lane = nullptr;
  };

  bool take_memory(void* start, int64_t bytes);
  void give_back_memory(void* start, int64_t bytes);
  /// An owner is null for the host.
  static void copy_now(void* to, Machine* to_owner, const void* from, Machine* from_owner,
                       size_t bytes);
  void start(Handle stream, std::string name, std::function<void()> work, bool put_off);

  // These need the lock of the queues.
  void enqueue(Handle stream, Command command, bool put_off = false);
  void record_locked(EventState& event, Handle stream);
  void hold_locked(Handle stream, const EventState& event);

  int64_t reserved_ = 0;
  /// Another library's stream gets an entry when it is first used.
  std::map<Handle, StreamState> streams_;
  std::deque<char> stream_names_;
  std::optional<Error> stopped_;
};

}  // namespace rushlight::simulator
