#include "rushlight/backends/plugin/device.h"

#include <bit>

#include "rushlight/backends/plugin/kernel.h"

namespace rushlight::plugin {
namespace {

using runtime::Transfer;

constexpr uintptr_t kAlignment = 256;

int32_t direction_of(Transfer transfer) {
  if (transfer == Transfer::DeviceToDevice) return RUSHLIGHT_WITHIN_DEVICE;
  return transfer == Transfer::HostToDevice ? RUSHLIGHT_TO_DEVICE : RUSHLIGHT_TO_HOST;
}

/// Null if nothing is.
RushlightError what_is_wrong(const RushlightDeviceInfo& info) {
  if (info.name == nullptr || info.architecture == nullptr || info.compiler == nullptr)
    return "name, architecture and compiler must not be null";
  if (info.form != RUSHLIGHT_THREADS && info.form != RUSHLIGHT_TILES)
    return "form must be RUSHLIGHT_THREADS or RUSHLIGHT_TILES";
  if (info.group_size != 1 && info.group_size < 32) return "group_size must be 1, or at least 32";
  if (info.warp_size < 1 || !std::has_single_bit(static_cast<uint32_t>(info.warp_size)) ||
      info.warp_size > info.group_size) {
    return "warp_size must be a power of two, and no more than group_size";
  }
  if (info.processors < 1) return "processors must be at least 1";
  return info.shared_bytes < 0 || info.memory_bytes < 0 ? "a size in bytes is negative" : nullptr;
}

}  // namespace

PluginDevice::PluginDevice(const Library& library, int index)
    : Accelerator(make_device(library.type(), index)), library_(library) {
  if (const int count = library.device_count(); index >= count) {
    fail("there is no device {}: the plug-in found {} device{}", device(), count,
         count == 1 ? "" : "s");
  }
  library.check(library.calls().open(index, &info_, &handle_), "opening {}", device());
  library.check(what_is_wrong(info_), "describing {}", device());
  chip_ = {.name = info_.name,
           .architecture = info_.architecture,
           .simt = info_.group_size > 1,
           .processors = info_.processors,
           .memory_bytes = info_.memory_bytes};
  if (chip_.simt) chip_.near_bytes = info_.shared_bytes;
}

void PluginDevice::refuse(std::string_view what) const {
  fail<NotImplementedError>("the device {} has no {}", device(), what);
}

std::unique_lock<std::mutex> PluginDevice::locked() {
  library_.calls();  // It raises after a fork, which may have left the mutex locked for good.
  return std::unique_lock(mutex_);
}

std::unique_ptr<runtime::Executable> PluginDevice::load(const ir::Function& function) {
  return load_kernel(*this, function);
}

// Memory.

void* PluginDevice::reserve(size_t bytes) {
  void* memory = nullptr;
  library_.check(library_.calls().allocate(handle_, bytes, &memory), "allocating {} bytes", bytes);
  if (reinterpret_cast<uintptr_t>(memory) % kAlignment != 0) {
    library_.calls().release(handle_, memory);
    library_.check("the address is not a multiple of 256", "allocating {} bytes", bytes);
  }
  if (memory != nullptr) reserved_ += static_cast<int64_t>(bytes);
  return memory;
}

void* PluginDevice::must_reserve(size_t bytes) {
  void* memory = reserve(bytes);
  if (memory == nullptr) {
    fail<OutOfMemoryError>("{} out of memory: a kernel needs {} bytes to work in", device(), bytes);
  }
  return memory;
}

void PluginDevice::release(void* memory, size_t bytes) noexcept {
  runtime::attempt([&] {
    wait_for_all_streams();
    library_.calls().release(handle_, memory);
    reserved_ -= static_cast<int64_t>(bytes);
  });
}

void PluginDevice::plain_copy(Handle stream, void* to, const void* from, size_t bytes,
                              int32_t direction) {
  library_.check(library_.calls().copy(handle_, stream, to, from, bytes, direction),
                 "copying {} bytes", bytes);
}

void PluginDevice::copy_with_host(void* to, const void* from, size_t bytes, Transfer transfer,
                                  Handle stream) {
  if (transfer == Transfer::HostToDevice) return start_copy(to, from, bytes, transfer, stream);
  const uint64_t before = given(stream);
  plain_copy(stream, to, from, bytes, RUSHLIGHT_TO_HOST);
  settle(stream, before);
}

void PluginDevice::start_copy(void* to, const void* from, size_t bytes, Transfer transfer,
                              Handle stream) {
  plain_copy(stream, to, from, bytes, direction_of(transfer));
  const std::unique_lock lock = locked();
  add_work(stream);
}

// Launches.

void PluginDevice::add_work(Handle stream) {
  Queue& queue = queues_[stream];
  ++queue.given;
  queue.end = nullptr;
}

void PluginDevice::submit(FunctionRef<void(Handle stream)> give) {
  const Handle stream = runtime::current_stream(device()).handle();
  const std::unique_lock lock = locked();
  add_work(stream);
  give(stream);
}

char* PluginDevice::books(Handle stream, bool may_fail) {
  Queue& queue = queues_[stream];
  if (queue.books == nullptr) {
    const Books empty;
    void* memory = must_reserve(sizeof(Books));
    plain_copy(stream, memory, &empty, sizeof(Books), RUSHLIGHT_TO_DEVICE);
    queue.books = static_cast<char*>(memory);
  }
  queue.may_have_failed |= may_fail;
  return queue.books;
}

void* PluginDevice::scratch(Handle stream, int64_t bytes) {
  constexpr int64_t kLeast = 1 << 20;
  Queue& queue = queues_[stream];
  if (bytes <= queue.scratch_bytes) return queue.scratch;
  if (queue.scratch != nullptr) {
    library_.check(library_.calls().synchronize(handle_, stream), "waiting for a stream");
    library_.calls().release(handle_, std::exchange(queue.scratch, nullptr));
    reserved_ -= std::exchange(queue.scratch_bytes, 0);
  }
  bytes = std::max(next_power_of_2(bytes), kLeast);
  queue.scratch = must_reserve(bytes);
  queue.scratch_bytes = bytes;
  return queue.scratch;
}

int64_t PluginDevice::register_assertions(const std::vector<ir::Assertion>& assertions) {
  const std::unique_lock lock = locked();
  assertions_.insert(assertions_.end(), assertions.begin(), assertions.end());
  return std::ssize(assertions_) - std::ssize(assertions);
}

void PluginDevice::raise_fault() {
  const std::unique_lock lock = locked();
  const ir::Fault fault = std::exchange(fault_, {});
  if (fault.assertion == 0) return;
  if (fault.assertion < 0 || fault.assertion > std::ssize(assertions_))
    library_.check("it wrote over the record of failed checks", "running a kernel");
  assertions_[fault.assertion - 1].raise(fault);
}

// Streams.

uint64_t PluginDevice::given(Handle stream) {
  const std::unique_lock lock = locked();
  return queues_[stream].given;
}

void PluginDevice::settle(Handle stream, uint64_t done) {
  const std::unique_lock lock = locked();
  Queue& queue = queues_[stream];
  queue.done = std::max(queue.done, done);
  if (!std::exchange(queue.may_have_failed, false)) return;
  Books books;
  plain_copy(stream, &books, queue.books, sizeof(Books), RUSHLIGHT_TO_HOST);
  if (books.claim == 0) return;
  if (fault_.assertion == 0) fault_ = books.fault;
  books = {};
  plain_copy(stream, queue.books, &books, sizeof(Books), RUSHLIGHT_TO_DEVICE);
}

Handle PluginDevice::create_stream(int /*priority*/) {
  if (!library_.has_streams()) refuse("stream but the default one");
  Handle stream = nullptr;
  library_.check(library_.calls().create_stream(handle_, &stream), "making a stream");
  if (stream == nullptr) library_.check("the result is null", "making a stream");
  return stream;
}

bool PluginDevice::is_idle(Handle stream) {
  if (!library_.has_streams()) wait_for_stream(stream);
  const std::unique_lock lock = locked();
  const Queue& queue = queues_[stream];
  return queue.done == queue.given || query(queue.end ? queue.end : mark_end(stream), false);
}

void PluginDevice::wait_for_stream(Handle stream) {
  const uint64_t before = given(stream);
  library_.check(library_.calls().synchronize(handle_, stream), "waiting for a stream");
  settle(stream, before);
}

void PluginDevice::wait_for_all_streams() {
  std::vector<Handle> streams;
  {
    const std::unique_lock lock = locked();
    for (const auto& [stream, queue] : queues_) streams.push_back(stream);
  }
  for (const Handle stream : streams) wait_for_stream(stream);
}

// Events. The handle of one is the address of a Mark, which each `record` replaces.

const PluginDevice::Mark& PluginDevice::mark_end(Handle stream) {
  void* event = nullptr;
  library_.check(library_.calls().record(handle_, stream, &event), "recording an event");
  if (event == nullptr) library_.check("the result is null", "recording an event");
  return queues_[stream].end = Mark(event, [this](void* own) {
           runtime::attempt([&] { library_.calls().release_event(handle_, own); });
         });
}

PluginDevice::Mark PluginDevice::copy_of(Handle event) {
  const std::unique_lock lock = locked();
  return *static_cast<Mark*>(event);
}

bool PluginDevice::query(const Mark& mark, bool wait) {
  if (mark == nullptr) return true;  // Its first `record` failed.
  int32_t happened = 0;
  library_.check(library_.calls().query(handle_, mark.get(), int32_t{wait}, &happened),
                 "asking about an event");
  return happened != 0;
}

Handle PluginDevice::create_event(const runtime::Event::Options& /*options*/) {
  if (!library_.has_streams()) refuse("events");
  return new Mark;
}

void PluginDevice::destroy_event(Handle event) noexcept { delete static_cast<Mark*>(event); }

void PluginDevice::record(Handle event, Handle stream, bool /*as_step*/) {
  const std::unique_lock lock = locked();
  *static_cast<Mark*>(event) = mark_end(stream);
}

void PluginDevice::hold_until(Handle stream, Handle event, bool /*as_step*/) {
  const Mark mark = copy_of(event);
  if (mark == nullptr) return;
  library_.check(library_.calls().hold(handle_, stream, mark.get()), "making a stream wait");
  const std::unique_lock lock = locked();
  add_work(stream);
}

bool PluginDevice::has_happened(Handle event) { return query(copy_of(event), false); }

void PluginDevice::wait_for_event(Handle event) { query(copy_of(event), true); }

double PluginDevice::milliseconds_between(Handle start, Handle end) {
  const Mark marks[] = {copy_of(start), copy_of(end)};
  if (marks[0] == nullptr || marks[1] == nullptr) fail("elapsed_time: an event was not recorded");
  double milliseconds = 0;
  library_.check(library_.calls().elapsed(handle_, marks[0].get(), marks[1].get(), &milliseconds),
                 "timing events");
  return milliseconds;
}

}  // namespace rushlight::plugin
