#include "rushlight/runtime/stream.h"

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>

#include "rushlight/base/blocking.h"
#include "rushlight/base/device_types.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/graph.h"

namespace rushlight::runtime {
namespace {

/// Each stream has a cache of memory, so their number must stay small however many are asked for.
constexpr size_t kStreamsOfAPriority = 32;

constinit std::array default_streams = []<size_t... I>(std::index_sequence<I...>) {
  return std::array{Stream(accelerator_at(I), nullptr, 0, 0)...};
}(std::make_index_sequence<kAcceleratorSlots>());

constinit thread_local std::array<Stream*, kAcceleratorSlots> current_streams{};
std::atomic<bool> any_side_stream = false;

/// The streams of one device, but for the default one.
class SideStreams {
 public:
  static SideStreams& of(Device device) {
    static auto* const all = new std::array<SideStreams, kAcceleratorSlots>;
    accelerator(device);
    return (*all)[accelerator_slot(device)];
  }

  Stream& next(Accelerator& device, int priority) {
    const std::scoped_lock lock(mutex_);
    Rota& rota = rotas_[priority];
    const size_t turn = rota.turns % kStreamsOfAPriority;
    if (turn == rota.streams.size()) {
      rota.streams.push_back(&add(device, device.create_stream(priority), priority));
    }
    ++rota.turns;
    return *rota.streams[turn];
  }

  Stream& adopt(Accelerator& device, Handle handle) {
    const std::scoped_lock lock(mutex_);
    for (Stream& stream : streams_) {
      if (stream.handle() == handle) return stream;
    }
    return add(device, handle, device.priority_of(handle));
  }

  Stream* find(int64_t id) {
    const std::scoped_lock lock(mutex_);
    return id > 0 && id <= std::ssize(streams_) ? &streams_[id - 1] : nullptr;
  }

 private:
  struct Rota {
    std::vector<Stream*> streams;
    size_t turns = 0;
  };

  Stream& add(Accelerator& device, Handle handle, int priority) {
    // Uploads did not wait while each device had one stream, but this one may read their results.
    if (!any_side_stream.exchange(true)) {
      for (const Stream& only : default_streams) {
        if (!is_open(only.device())) continue;
        const auto wait = [&] { accelerator(only.device()).wait_for_stream(nullptr); };
        only.device().type == device.device().type ? wait() : attempt(wait);
      }
    }
    return streams_.emplace_back(device.device(), handle, priority, std::ssize(streams_) + 1);
  }

  std::mutex mutex_;
  std::deque<Stream> streams_;
  std::map<int, Rota> rotas_;
};

}  // namespace

bool Stream::is_idle() const {
  refuse_if_capturing(*this, "asking whether the stream has finished");
  return accelerator(device_).is_idle(handle_);
}

void Stream::synchronize() const {
  refuse_if_capturing(*this, "synchronising the stream");
  Accelerator& device = accelerator(device_);
  const BlockingScope blocking;
  device.await_stream(handle_);
  device.wait_for_stream(handle_);
  device.raise_fault();
}

void Stream::wait(Stream& other) {
  if (&other == this) return;
  Event event;
  event.record(other);
  event.hold(*this);
}

Stream& default_stream(Device device) {
  const int slot = accelerator_slot(device);
  if (slot < 0) [[unlikely]] {
    fail<ValueError>("the device {} has no streams", device);
  }
  return default_streams[slot];
}

Stream& current_stream(Device device) {
  Stream& fallback = default_stream(device);
  Stream* chosen = has_side_streams() ? current_streams[accelerator_slot(device)] : nullptr;
  return chosen != nullptr ? *chosen : fallback;
}

Stream& pooled_stream(Device device, int64_t priority) {
  Accelerator& owner = accelerator(device);
  const auto nearest = std::clamp<int64_t>(priority, owner.most_urgent_priority(), 0);
  return SideStreams::of(device).next(owner, static_cast<int>(nearest));
}

Stream& external_stream(Device device, Handle handle) {
  if (reinterpret_cast<uintptr_t>(handle) <= 1) return default_stream(device);
  return SideStreams::of(device).adopt(accelerator(device), handle);
}

Stream& find_stream(Device device, int64_t id) {
  Stream* found = id == 0 ? &default_stream(device) : SideStreams::of(device).find(id);
  if (found == nullptr) fail("{} has no stream with the id {}", device, id);
  return *found;
}

void set_current_stream(Stream& stream) {
  current_streams[accelerator_slot(stream.device())] = &stream;
}

bool has_side_streams() { return any_side_stream.load(std::memory_order_relaxed); }

}  // namespace rushlight::runtime
