#include "rushlight/distributed/nccl.h"

#include <dlfcn.h>

#include <optional>

#include "rushlight/runtime/accelerator.h"

namespace rushlight::distributed {
namespace {

using runtime::Handle;
using Status = int;

/// The parameters are, where they apply: (from, to, count, type, op, root, communicator, stream).
struct Library {
  Status (*GetVersion)(int*);
  const char* (*GetErrorString)(Status);
  Status (*GetUniqueId)(UniqueId*);
  Status (*CommInitRank)(Handle*, int, UniqueId, int);
  Status (*CommDestroy)(Handle);
  Status (*CommAbort)(Handle);
  Status (*GroupStart)();
  Status (*GroupEnd)();
  Status (*AllReduce)(const void*, void*, size_t, int, int, Handle, Handle);
  Status (*Reduce)(const void*, void*, size_t, int, int, int, Handle, Handle);
  Status (*ReduceScatter)(const void*, void*, size_t, int, int, Handle, Handle);
  Status (*Broadcast)(const void*, void*, size_t, int, int, Handle, Handle);
  Status (*AllGather)(const void*, void*, size_t, int, Handle, Handle);
  Status (*Send)(const void*, size_t, int, int, Handle, Handle);
  Status (*Recv)(void*, size_t, int, int, Handle, Handle);
};

std::atomic<const Library*> opened = nullptr;

const Library& nccl() { return *opened.load(); }

void check(Status status) {
  if (status == 0) return;
  fail("NCCL reports: {}. NCCL_DEBUG=WARN shows more",
       std::string_view(nccl().GetErrorString(status)));
}

constexpr int kBytes = 1;

std::optional<int> type_code(DType dtype) {
  switch (real_type(dtype)) {
    case DType::Int8: return 0;
    case DType::Bool:
    case DType::UInt8: return kBytes;
    case DType::Int32: return 2;
    case DType::UInt32: return 3;
    case DType::Int64: return 4;
    case DType::UInt64: return 5;
    case DType::Float16: return 6;
    case DType::Float32: return 7;
    case DType::Float64: return 8;
    case DType::BFloat16: return 9;
    default: return std::nullopt;
  }
}

std::optional<int> op_code(const Signature& call) {
  switch (call.dtype == DType::Bool ? reduction_of_bools(call.reduction) : call.reduction) {
    case Reduction::Sum: return 0;
    case Reduction::Product: return 1;
    case Reduction::Max: return 2;
    case Reduction::Min: return 3;
    case Reduction::Average: return 4;
    default: return std::nullopt;
  }
}

/// Whether the parts are equally long and follow one another.
bool are_packed(const std::vector<Span>& parts) {
  for (size_t i = 1; i < parts.size(); ++i) {
    const Span before = parts[i - 1];
    if (parts[i].bytes != before.bytes || parts[i].data != before.data + before.bytes) return false;
  }
  return true;
}

/// Makes one step of `call(peer)` for every peer.
void for_each_peer(int size, FunctionRef<Status(int)> call) {
  check(nccl().GroupStart());
  Status first = 0;
  for (int peer = 0; peer < size && first == 0; ++peer) first = call(peer);
  const Status last = nccl().GroupEnd();
  check(first != 0 ? first : last);
}

void queue_reduction(const Collective& collective, bool packed, int rank, Handle group,
                     Handle stream) {
  const Signature& call = collective.signature;
  const int type = *type_code(call.dtype);
  const int op = *op_code(call);
  const auto count = [&](Span span) { return span.bytes / size_of(real_type(call.dtype)); };
  const Span result = collective.receives[rank];
  const void* first = collective.sends[0].data;
  if (call.kind == Kind::AllReduce) {
    check(nccl().AllReduce(first, result.data, count(result), type, op, group, stream));
  } else if (packed) {
    check(nccl().ReduceScatter(first, result.data, count(result), type, op, group, stream));
  } else {
    for_each_peer(static_cast<int>(collective.sends.size()), [&](int root) {
      const Span send = collective.sends[root];
      if (send.bytes == 0) return 0;
      void* to = root == rank ? result.data : nullptr;
      return nccl().Reduce(send.data, to, count(send), type, op, root, group, stream);
    });
  }
}

void queue_move(const Collective& collective, bool packed, int rank, Handle group, Handle stream) {
  const std::vector<Span>& sends = collective.sends;
  const std::vector<Span>& receives = collective.receives;
  const int size = static_cast<int>(sends.size());
  if (collective.signature.kind == Kind::Broadcast) {
    const int root = collective.signature.root;
    const Span values = root == rank ? sends[(rank + 1) % size] : receives[root];
    check(nccl().Broadcast(values.data, values.data, values.bytes, kBytes, root, group, stream));
  } else if (packed) {
    check(nccl().AllGather(sends[0].data, receives[0].data, sends[0].bytes, kBytes, group, stream));
  } else {
    for_each_peer(size, [&](int peer) {
      const Span send = sends[peer];
      const Span room = receives[peer];
      if (peer == rank && send.data == room.data) return 0;
      const Status sent =
          send.bytes > 0 ? nccl().Send(send.data, send.bytes, kBytes, peer, group, stream) : 0;
      if (sent != 0 || room.bytes == 0) return sent;
      return nccl().Recv(room.data, room.bytes, kBytes, peer, group, stream);
    });
  }
}

}  // namespace

int64_t load_nccl(const std::string& path) {
  if (opened == nullptr) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) fail<OSError>("{}", std::string_view(dlerror()));
    Library library{};
    const auto bind = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(handle, name));
      if (function == nullptr) fail<OSError>("{} lacks {}", path, std::string_view(name));
    };
#define RUSHLIGHT_BIND(name) bind(library.name, "nccl" #name)
    RUSHLIGHT_BIND(GetVersion);
    RUSHLIGHT_BIND(GetErrorString);
    RUSHLIGHT_BIND(GetUniqueId);
    RUSHLIGHT_BIND(CommInitRank);
    RUSHLIGHT_BIND(CommDestroy);
    RUSHLIGHT_BIND(CommAbort);
    RUSHLIGHT_BIND(GroupStart);
    RUSHLIGHT_BIND(GroupEnd);
    RUSHLIGHT_BIND(AllReduce);
    RUSHLIGHT_BIND(Reduce);
    RUSHLIGHT_BIND(ReduceScatter);
    RUSHLIGHT_BIND(Broadcast);
    RUSHLIGHT_BIND(AllGather);
    RUSHLIGHT_BIND(Send);
    RUSHLIGHT_BIND(Recv);
#undef RUSHLIGHT_BIND
    opened = new Library(library);
  }
  int version = 0;
  check(nccl().GetVersion(&version));
  return version;
}

void check_for_nccl(const Signature& signature) {
  if (opened == nullptr) fail("{}: NCCL is not loaded", signature.name());
  if (signature.reduction == Reduction::None) return;
  check_reduction(signature.reduction, signature.dtype);
  if (!type_code(signature.dtype)) {
    fail<TypeError>("{}: NCCL cannot reduce {}", signature.name(), signature.dtype);
  }
  if (!op_code(signature)) {
    fail<ValueError>("{}: NCCL has no ReduceOp.{}", signature.name(),
                     kReductionNames[static_cast<int>(signature.reduction)]);
  }
}

void Nccl::run(Peers& peers, const Collective& collective, const runtime::Event& ready,
               runtime::Stream& stream, Milliseconds timeout) {
  // NCCL's own all-gather and reduce-scatter need one buffer on every rank.
  const Kind kind = collective.signature.kind;
  const bool packed = peers.agree(collective,
                                  (kind == Kind::AllGather && are_packed(collective.receives)) ||
                                      (kind == Kind::ReduceScatter && are_packed(collective.sends)),
                                  timeout);
  // This also makes the stream's device the current one of this thread, where NCCL looks for it.
  ready.hold(stream);
  if (communicator_ == nullptr) {
    UniqueId id{};
    if (peers.rank() == 0) check(nccl().GetUniqueId(&id));
    peers.share({id.bytes, sizeof(id.bytes)}, timeout);
    Handle connected = nullptr;
    check(nccl().CommInitRank(&connected, peers.size(), id, peers.rank()));
    communicator_ = connected;
  }
  const auto queue =
      collective.signature.reduction == Reduction::None ? queue_move : queue_reduction;
  queue(collective, packed, peers.rank(), communicator_, stream.handle());
}

void Nccl::close() noexcept {
  if (communicator_ != nullptr) nccl().CommDestroy(std::exchange(communicator_, nullptr));
}

void Nccl::abort() noexcept {
  if (communicator_ != nullptr) nccl().CommAbort(std::exchange(communicator_, nullptr));
}

NcclLink::Turn NcclLink::next_turn() {
  const std::scoped_lock lock(mutex_);
  Turn turn{handed_out_++, {}};
  if (turn.number == 0) check(nccl().GetUniqueId(&turn.id));
  return turn;
}

runtime::Stream& NcclLink::stream(Device device) {
  const std::scoped_lock lock(mutex_);
  // A pooled stream may be another link's too, and would order their messages.
  if (stream_ == nullptr) {
    stream_ = &runtime::external_stream(device, runtime::accelerator(device).create_stream(-1));
  }
  return *stream_;
}

void NcclLink::queue(const Turn& turn, bool is_lower, bool is_sending, Span span,
                     const runtime::Event& ready, runtime::Event& end, runtime::Stream& stream) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_shut_ || queued_ == turn.number; });
  if (is_shut_) fail("the link to the other rank has closed");
  Handle pair = std::exchange(communicator_, nullptr);
  lock.unlock();
  try {
    const int peer = is_lower ? 1 : 0;
    ready.hold(stream);
    if (pair == nullptr) check(nccl().CommInitRank(&pair, 2, turn.id, 1 - peer));
    check(is_sending ? nccl().Send(span.data, span.bytes, kBytes, peer, pair, stream.handle())
                     : nccl().Recv(span.data, span.bytes, kBytes, peer, pair, stream.handle()));
    end.record(stream);
    lock.lock();
    if (is_shut_) fail("the link to the other rank has closed");
  } catch (const Error&) {
    if (lock) lock.unlock();
    if (pair != nullptr) nccl().CommAbort(pair);
    throw;
  }
  communicator_ = pair;
  ++queued_;
  changed_.notify_all();
}

void NcclLink::shut() noexcept {
  const std::scoped_lock lock(mutex_);
  is_shut_ = true;
  changed_.notify_all();
}

Handle NcclLink::take_communicator() noexcept {
  shut();
  const std::scoped_lock lock(mutex_);
  return std::exchange(communicator_, nullptr);
}

void NcclLink::close() noexcept {
  if (Handle pair = take_communicator()) nccl().CommDestroy(pair);
}

void NcclLink::abort() noexcept {
  if (Handle pair = take_communicator()) nccl().CommAbort(pair);
}

}  // namespace rushlight::distributed
