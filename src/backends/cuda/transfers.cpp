#include "rushlight/backends/cuda/transfers.h"

#include <cstring>

#include "rushlight/backends/cuda/waiting.h"
#include "rushlight/base/blocking.h"

namespace rushlight::cuda {

Transfers::Transfers(const Context& context)
    : context_(context),
      landing_(static_cast<std::byte*>(context.allocate_pinned(kSmallBytes + 2 * Area::kBytes))) {
  for (size_t i = 0; i < areas_.size(); ++i) {
    areas_[i].memory = landing_.load() + kSmallBytes + i * Area::kBytes;
    check(context.enter().EventCreate(&areas_[i].read, kWithoutTiming), "opening the device");
  }
}

void Transfers::upload(DevicePointer to, const void* from, size_t bytes, Handle stream) {
  constexpr std::string_view kDoing = "copying to the device";
  const Driver& calls = context_.enter();
  if (bytes > kSmallBytes || stream != kDefaultStream) {
    const BlockingScope blocking;
    await_stream(calls, stream);
    check(calls.MemcpyHtoDAsync(to, from, bytes, stream), kDoing);
    check(calls.StreamSynchronize(stream), kDoing);
    return;
  }
  const std::scoped_lock lock(upload_mutex_);
  if (used_ + bytes > Area::kBytes) {
    check(calls.EventRecordWithFlags(areas_[0].read, stream, 0), kDoing);
    check(calls.EventSynchronize(areas_[1].read), kDoing);
    std::swap(areas_[0], areas_[1]);
    used_ = 0;
  }
  std::byte* staged = areas_[0].memory + used_;
  used_ += round_up(static_cast<int64_t>(bytes), 64);
  std::memcpy(staged, from, bytes);
  check(calls.MemcpyHtoDAsync(to, staged, bytes, stream), kDoing);
}

void Transfers::download(void* to, DevicePointer from, size_t bytes, Handle stream) {
  constexpr std::string_view kDoing = "copying from the device";
  const Driver& calls = context_.enter();
  std::byte* landing = bytes <= kSmallBytes ? take_landing() : nullptr;
  if (landing == nullptr) {
    await_stream(calls, stream);
    check(calls.MemcpyDtoHAsync(to, from, bytes, stream), kDoing);
    check(calls.StreamSynchronize(stream), kDoing);
    return;
  }
  try {
    check(calls.MemcpyDtoHAsync(landing, from, bytes, stream), kDoing);
    await_stream(calls, stream);
  } catch (const std::exception&) {
    landing_is_lost_ = true;  // The copy may yet arrive there, at any time.
    throw;
  }
  std::memcpy(to, landing, bytes);
  landing_ = landing;
}

std::byte* Transfers::take_landing() {
  if (std::byte* landing = landing_.exchange(nullptr)) return landing;
  if (!landing_is_lost_.exchange(false)) return nullptr;
  return static_cast<std::byte*>(context_.allocate_pinned(kSmallBytes));
}

}  // namespace rushlight::cuda
