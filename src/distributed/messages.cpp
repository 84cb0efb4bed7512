#include "rushlight/distributed/messages.h"

#include <algorithm>

#include "rushlight/base/environment.h"
#include "rushlight/runtime/accelerator.h"

namespace rushlight::distributed {
namespace {

/// The steps of a message. Each has slots of its own.
enum Step : uint8_t { kHead, kAnswer, kPayload, kTurn };

struct Head {
  int64_t bytes;
  DType dtype;
  /// Tells the sender's GPU from others; 0 for the host. Only the host's messages are enclosed.
  uint64_t gpu;
  std::byte enclosure[4096];

  bool is_enclosed() const { return gpu == 0 && bytes <= std::ssize(enclosure); }
};

template <class Value>
Span bytes_of(Value& value) {
  return {reinterpret_cast<std::byte*>(&value), sizeof(value)};
}

Device device_of(const Parcel& parcel) { return parcel.ready->stream()->device(); }

/// NCCL refuses two ranks on one GPU, unless NCCL_HOSTID makes them strangers.
uint64_t gpu_of(const Parcel& parcel) {
  if (!parcel.ready) return 0;
  const std::string uuid = runtime::accelerator(device_of(parcel)).facts().uuid;
  return std::hash<std::string>()(uuid + environment("NCCL_HOSTID").value_or("")) | 1;
}

}  // namespace

void Messages::send(int peer, uint32_t tag, const Parcel& parcel) {
  const Span message = parcel.span;
  Head head{message.bytes, parcel.dtype, gpu_of(parcel)};
  const int64_t enclosed = head.is_enclosed() ? message.bytes : 0;
  std::copy_n(message.data, enclosed, head.enclosure);
  peers_.send(peer, tag, kHead,
              {bytes_of(head).data, int64_t{offsetof(Head, enclosure)} + enclosed});
  if (head.is_enclosed()) return;
  if (!parcel.ready) return peers_.send(peer, tag, kPayload, message);

  bool is_direct = false;
  peers_.receive(peer, tag, kAnswer, bytes_of(is_direct));
  if (is_direct) return transfer(peer, tag, parcel, true);
  const auto copy = std::make_unique_for_overwrite<std::byte[]>(message.bytes);
  stage(peer, parcel, copy.get(), true);
  peers_.send(peer, tag, kPayload, {copy.get(), message.bytes});
}

int Messages::receive(int peer, uint32_t tag, const Parcel& room) {
  Head head{};
  const int sender = peers_.receive(peer, tag, kHead, bytes_of(head));
  const bool matches = head.dtype == room.dtype && head.bytes == room.span.bytes;
  if (head.gpu != 0) {
    bool is_direct = matches && room.ready && gpu_of(room) != head.gpu;
    peers_.send(sender, tag, kAnswer, bytes_of(is_direct));
    if (is_direct) {
      transfer(sender, tag, room, false);
      return sender;
    }
  }
  std::byte* arrived = head.enclosure;
  std::unique_ptr<std::byte[]> spare;
  if (!head.is_enclosed()) {
    // A message that does not fit is still taken, so that the next one finds its receive.
    if (!matches || room.ready) spare = std::make_unique_for_overwrite<std::byte[]>(head.bytes);
    arrived = spare ? spare.get() : room.span.data;
    peers_.receive(sender, tag, kPayload, {arrived, head.bytes});
  }
  if (!matches) {
    throw Disagreement(
        rushlight::format("rank {} sent {} elements of {}, but {} of {} were expected", sender,
                          head.bytes / size_of(head.dtype), head.dtype,
                          room.span.bytes / size_of(room.dtype), room.dtype));
  }
  if (room.ready) {
    stage(sender, room, arrived, false);
  } else if (head.is_enclosed()) {
    std::copy_n(arrived, head.bytes, room.span.data);
  }
  return sender;
}

/// NCCL has no tags, so the lower rank tells the other in which order both must queue messages.
void Messages::transfer(int peer, uint32_t tag, const Parcel& parcel, bool is_sending) {
  NcclLink& link = links_[peer];
  const bool is_lower = peers_.rank() < peer;
  // The two directions of one tag may be under way at once.
  const int step = is_sending == is_lower ? kPayload : kTurn;
  NcclLink::Turn turn{};
  if (is_lower) {
    turn = link.next_turn();
    peers_.send(peer, tag, step, bytes_of(turn));
  } else {
    peers_.receive(peer, tag, step, bytes_of(turn));
  }
  runtime::Stream& stream = link.stream(device_of(parcel));
  link.queue(turn, is_lower, is_sending, parcel.span, *parcel.ready, *parcel.end, stream);
}

void Messages::stage(int peer, const Parcel& parcel, std::byte* host, bool is_sending) {
  using runtime::Transfer;
  runtime::Accelerator& gpu = runtime::accelerator(device_of(parcel));
  runtime::Stream& stream = links_[peer].stream(gpu.device());
  const auto [data, bytes] = parcel.span;
  parcel.ready->hold(stream);
  gpu.copy_with_host(is_sending ? host : data, is_sending ? data : host, bytes,
                     is_sending ? Transfer::DeviceToHost : Transfer::HostToDevice, stream.handle());
  parcel.end->record(stream);
}

}  // namespace rushlight::distributed
