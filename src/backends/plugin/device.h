#pragma once

#include <mutex>

#include "rushlight/backends/plugin/library.h"
#include "rushlight/runtime/accelerator.h"

namespace rushlight::plugin {

using runtime::Handle;

/// One device of a plug-in.
class PluginDevice final : public runtime::Accelerator {
 public:
  /// Opens it, or raises with the reason.
  PluginDevice(const Library& library, int index);

  const Library& library() const { return library_; }
  void* handle() const { return handle_; }
  const RushlightDeviceInfo& info() const { return info_; }

  /// Runs `give`, which gives the plug-in work for this thread's current stream.
  void submit(FunctionRef<void(Handle stream)> give);

  /// What a kernel's hidden parameters point to. Each stream has its own.
  struct Books {
    uint64_t claim = 0;
    ir::Fault fault;
    uint64_t tickets = 0;
  };
  // These two give addresses on the device, and are for use within `submit`.
  /// `may_fail` has the next wait for the stream look for a failed assertion.
  char* books(Handle stream, bool may_fail);
  void* scratch(Handle stream, int64_t bytes);
  /// Gives what to add to their numbers.
  int64_t register_assertions(const std::vector<ir::Assertion>& assertions);

  const runtime::Chip& chip() const override { return chip_; }
  runtime::DeviceFacts facts() const override { return {std::string(16, '\0')}; }
  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override;
  void raise_fault() override;

  void* reserve(size_t bytes) override;
  void release(void* memory, size_t bytes) noexcept override;
  runtime::MemoryBus bus() const override { return {}; }
  int64_t free_bytes() override { return chip_.memory_bytes - reserved_; }
  void copy_with_host(void* to, const void* from, size_t bytes, runtime::Transfer transfer,
                      Handle stream) override;
  void start_copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer,
                  Handle stream) override;

  int most_urgent_priority() override { return 0; }
  Handle create_stream(int priority) override;
  bool is_idle(Handle stream) override;
  void wait_for_stream(Handle stream) override;
  void wait_for_all_streams() override;

  Handle create_event(const runtime::Event::Options& options) override;
  void destroy_event(Handle event) noexcept override;
  void record(Handle event, Handle stream, bool as_step) override;
  void hold_until(Handle stream, Handle event, bool as_step) override;
  bool has_happened(Handle event) override;
  void wait_for_event(Handle event) override;
  double milliseconds_between(Handle start, Handle end) override;

  // What only CUDA has.
  int priority_of(Handle) override { refuse("streams of other libraries"); }
  void spin(Handle, int64_t) override { refuse("way to keep a stream busy"); }
  void* reserve_pinned(size_t) override { refuse("pinned memory"); }
  void release_pinned(void*) noexcept override {}
  void start_copy_to(Accelerator&, void*, const void*, size_t, Handle) override {
    refuse("direct copies to other devices");
  }
  bool can_access(Accelerator&) override { return false; }
  void begin_capture(Handle) override { refuse("graphs"); }
  std::unique_ptr<runtime::Recording> end_capture(Handle) override { refuse("graphs"); }
  void* reserve_addresses(size_t) override { refuse("memory that can be paused"); }
  void release_addresses(void*, size_t) noexcept override {}
  bool map(void*, size_t) override { refuse("memory that can be paused"); }
  void unmap(void*, size_t) noexcept override {}

 private:
  /// An event of the plug-in, which is released with its last owner.
  using Mark = std::shared_ptr<void>;

  struct Queue {
    uint64_t given = 0;  ///< Counts the pieces of work.
    uint64_t done = 0;   ///< How many of them are known to have finished.
    Mark end;            ///< Null if there has been work since the last one was made.
    char* books = nullptr;
    bool may_have_failed = false;
    void* scratch = nullptr;
    int64_t scratch_bytes = 0;
  };

  [[noreturn]] void refuse(std::string_view what) const;
  std::unique_lock<std::mutex> locked();
  void* must_reserve(size_t bytes);
  void plain_copy(Handle stream, void* to, const void* from, size_t bytes, int32_t direction);
  Mark copy_of(Handle event);
  bool query(const Mark& mark, bool wait);
  /// After the first `done` pieces of a stream's work have finished.
  void settle(Handle stream, uint64_t done);
  uint64_t given(Handle stream);

  // These need the lock.
  void add_work(Handle stream);
  const Mark& mark_end(Handle stream);

  const Library& library_;
  void* handle_ = nullptr;
  RushlightDeviceInfo info_{};
  runtime::Chip chip_;
  std::atomic<int64_t> reserved_ = 0;

  std::mutex mutex_;
  std::map<Handle, Queue> queues_;
  std::vector<ir::Assertion> assertions_;
  ir::Fault fault_;
};

}  // namespace rushlight::plugin
