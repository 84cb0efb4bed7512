#include "rushlight/distributed/group.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "rushlight/base/blocking.h"
#include "rushlight/distributed/messages.h"

namespace rushlight::distributed {
namespace {

constexpr uint64_t kCollectiveLane = ~uint64_t{0};
constexpr Milliseconds kPollEvery(100);

uint64_t message_lane(bool sending, int peer, uint32_t tag) {
  return static_cast<uint64_t>(2 * (peer + 1) + (sending ? 1 : 0)) << 32 | tag;
}

/// Which ranks have the inputs, or the outputs, of a collective, and whom those are exchanged with.
struct Side {
  enum Holders : uint8_t { kNobody, kEveryone, kRoot, kOthers } holders;
  enum Partners : uint8_t { kOneForAll, kOneForRoot, kOneEach } partners;
};
struct Pattern {
  Side inputs;
  Side outputs;
  bool reduces = false;

  bool has_root() const { return inputs.holders == Side::kRoot || outputs.holders == Side::kRoot; }
};

Pattern pattern_of(Kind kind) {
  constexpr Side kOne{Side::kEveryone, Side::kOneForAll};
  constexpr Side kEach{Side::kEveryone, Side::kOneEach};
  constexpr Side kWithRoot{Side::kEveryone, Side::kOneForRoot};
  constexpr Side kRootsOne{Side::kRoot, Side::kOneForAll};
  constexpr Side kRootsEach{Side::kRoot, Side::kOneEach};
  switch (kind) {
    case Kind::Barrier: break;
    case Kind::Broadcast: return {kRootsOne, {Side::kOthers, Side::kOneForRoot}};
    case Kind::AllReduce: return {kOne, kOne, true};
    case Kind::Reduce: return {kWithRoot, kRootsOne, true};
    case Kind::ReduceScatter: return {kEach, kOne, true};
    case Kind::AllGather: return {kOne, kEach};
    case Kind::Gather: return {kWithRoot, kRootsEach};
    case Kind::Scatter: return {kRootsEach, kWithRoot};
    case Kind::AllToAll: return {kEach, kEach};
  }
  return {};
}

int64_t tensor_count(Side side, bool is_root, int size) {
  const bool holds =
      side.holders == Side::kEveryone || side.holders == (is_root ? Side::kRoot : Side::kOthers);
  if (!holds) return 0;
  return side.partners == Side::kOneEach ? size : 1;
}

/// One span for each peer, from one for each tensor.
std::vector<Span> for_peers(Side side, std::vector<Span> spans, int root, int size) {
  if (spans.empty() || side.partners == Side::kOneEach) {
    spans.resize(size);
    return spans;
  }
  std::vector<Span> spread(size, side.partners == Side::kOneForAll ? spans[0] : Span());
  if (side.partners == Side::kOneForRoot) spread[root] = spans[0];
  return spread;
}

/// The first of the tensors, which must all be like it.
Tensor common_model(std::string_view name, TensorList inputs, TensorList outputs) {
  Tensor model;
  for (const TensorList tensors : {inputs, outputs}) {
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined()) fail<TypeError>("{}: expected a Tensor, but got None", name);
      if (!model.defined()) model = tensor;
      if (tensor.dtype() != model.dtype()) {
        fail<ValueError>("{}: the tensors must have one dtype, but have {} and {}", name,
                         model.dtype(), tensor.dtype());
      }
      if (tensor.device() != model.device()) {
        fail("{}: the tensors must be on one device, but are on {} and {}", name, model.device(),
             tensor.device());
      }
    }
  }
  return model;
}

}  // namespace

/// What the background threads share. It holds no tensor.
struct Group::Transport {
  Transport(int rank, int size, std::unique_ptr<Mesh> mesh) : peers(rank, size, std::move(mesh)) {}

  /// Why the group has closed; empty while it is open.
  std::string closure() {
    const std::lock_guard lock(mutex);
    return reason;
  }

  /// Returns false if it was closed already.
  bool shut(const std::string& why) {
    {
      const std::lock_guard lock(mutex);
      if (!reason.empty()) return false;
      reason = why;
    }
    peers.abort();
    for (NcclLink& link : messages.links()) link.shut();
    return true;
  }

  [[noreturn]] void fail_closed(std::string_view name) {
    fail("{}: the process group has closed: {}", name, closure());
  }

  int attempt(std::string_view name, uint64_t lane, const std::function<int(Transport&)>& job) {
    try {
      if (closure().empty()) return job(*this);
    } catch (const Disagreement& error) {
      fail("{}: {}", name, std::string_view(error.what()));
    } catch (const std::exception& error) {
      const bool is_ours = dynamic_cast<const Error*>(&error) != nullptr;
      const std::string why = rushlight::format(is_ours ? "{}: {}" : "{}: lost the connection ({})",
                                                name, std::string_view(error.what()));
      const bool is_first = shut(why);
      if (lane == kCollectiveLane) nccl.abort();
      for (NcclLink& link : messages.links()) link.abort();
      if (is_first) fail("{}", why);
    }
    fail_closed(name);
  }

  Peers peers;
  Messages messages{peers};
  /// For the lane of the collectives alone.
  Nccl nccl;
  std::mutex mutex;
  std::string reason;
};

Group::Group(const MeshOptions& options, bool use_nccl, Introduce introduce)
    : rank_(options.rank),
      size_(options.size),
      timeout_(options.timeout),
      use_nccl_(use_nccl),
      process_(getpid()) {
  checked_rank("process group", rank_);
  std::unique_ptr<Mesh> mesh;
  if (size_ > 1) {
    mesh = open_mesh(options);
    std::vector<std::string> addresses(size_);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) addresses[peer] = mesh->address_for(peer);
    }
    addresses = introduce(addresses);
    const BlockingScope blocking;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) mesh->connect(peer, addresses.at(peer));
    }
  }
  threads_ = std::make_unique<Threads>(
      Threads{std::make_shared<Transport>(rank_, size_, std::move(mesh)), Lanes()});
}

Group::~Group() {
  if (getpid() == process_) {
    threads_->transport->shut("it was deleted");
  } else {
    // Its threads are the parent's, and so are its connections.
    threads_.release();  // NOLINT(bugprone-unused-return-value)
  }
  for (Ref<Work>& work : backlog_) {
    if (getpid() != process_ || !work->wait_for(Milliseconds(0)) || work->gpu_end) work.leak();
  }
}

void Group::check_usable(std::string_view name) const {
  if (getpid() != process_) fail("{}: a process group cannot be used after fork", name);
  if (!threads_->transport->closure().empty()) threads_->transport->fail_closed(name);
}

int Group::checked_rank(std::string_view name, int64_t rank) const {
  if (rank < 0 || rank >= size_) {
    fail("{}: there is no rank {} in a group of {}", name, rank, size_);
  }
  return static_cast<int>(rank);
}

void Group::submit(const Ref<Work>& work, uint64_t lane, std::function<int(Transport&)> job) {
  const auto task = std::make_shared<std::packaged_task<int(Transport&)>>(
      [name = work->name(), lane, job = std::move(job)](Transport& transport) {
        return transport.attempt(name, lane, job);
      });
  work->outcome = task->get_future();
  threads_->lanes.submit(lane, [task, transport = threads_->transport] { (*task)(*transport); });
  backlog_.push_back(work);
}

Ref<Work> Group::start(Kind kind, TensorList inputs, TensorList outputs, Reduction reduction,
                       int64_t root, std::optional<Milliseconds> timeout) {
  const Pattern pattern = pattern_of(kind);
  Signature signature{kind, pattern.reduces ? reduction : Reduction::None};
  const std::string_view name = signature.name();
  check_usable(name);
  settle_backlog();
  if (pattern.reduces && reduction == Reduction::None) fail("{} needs a reduction", name);
  if (pattern.has_root()) signature.root = checked_rank(name, root);
  const auto check_count = [&](Side side, TensorList given, std::string_view what) {
    const int64_t wanted = tensor_count(side, signature.root == rank_, size_);
    if (std::ssize(given) == wanted) return;
    fail("{}: rank {} of {} needs {} {} tensors, but got {}", name, rank_, size_, wanted, what,
         given.size());
  };
  check_count(pattern.inputs, inputs, "input");
  check_count(pattern.outputs, outputs, "output");

  const Tensor model = common_model(name, inputs, outputs);
  const Device device = model.defined() ? model.device() : kCPU;
  if (model.defined()) signature.dtype = model.dtype();
  signature.on_nccl = use_nccl_ && device.is_cuda();
  Combiner combiner;
  if (signature.on_nccl) {
    check_for_nccl(signature);
    if (nccl_stream_ == nullptr) nccl_stream_ = &runtime::pooled_stream(device, -1);
    if (nccl_stream_->device() != device) {
      fail("{}: this rank's NCCL communicator is on {}, but the tensor is on {}", name,
           nccl_stream_->device(), device);
    }
  } else if (pattern.reduces) {
    combiner = Combiner(reduction, signature.dtype);
  }

  const auto work = make_ref<Work>(name, device, signature.on_nccl ? device : kCPU);
  std::vector<Span> sends;
  std::vector<Span> receives;
  for (const Tensor& input : inputs) sends.push_back(work->add_input(input));
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    const bool from_self = outputs.size() == 1 || i == rank_;
    const int64_t to_self = inputs.size() == 1 ? 0 : rank_;
    receives.push_back(work->add_output(outputs[i], from_self ? to_self : -1));
  }
  Collective collective{signature,
                        for_peers(pattern.inputs, std::move(sends), signature.root, size_),
                        for_peers(pattern.outputs, std::move(receives), signature.root, size_)};
  if (kind == Kind::Broadcast) collective.sends[rank_] = {};

  const Milliseconds limit = timeout.value_or(timeout_);
  if (!signature.on_nccl) {
    submit(work, kCollectiveLane,
           [collective = std::move(collective), combiner, limit](Transport& transport) {
             transport.peers.run(collective, combiner, limit);
             return Mesh::kAnyRank;
           });
    return work;
  }
  const auto ready = make_ref<runtime::Event>();
  ready->record(runtime::current_stream(device));
  work->gpu_end = make_ref<runtime::Event>();
  submit(work, kCollectiveLane,
         [collective = std::move(collective), ready, end = work->gpu_end, stream = nccl_stream_,
          limit](Transport& transport) {
           transport.nccl.run(transport.peers, collective, *ready, *stream, limit);
           end->record(*stream);
           return Mesh::kAnyRank;
         });
  return work;
}

Ref<Work> Group::start_message(bool is_sending, const Tensor& tensor, std::optional<int64_t> peer,
                               uint32_t tag) {
  const std::string_view name = is_sending ? "send" : "recv";
  check_usable(name);
  settle_backlog();
  if (peer ? checked_rank(name, *peer) == rank_ : size_ == 1) {
    fail<ValueError>("{}: rank {} cannot exchange messages with itself", name, rank_);
  }
  const Device device = tensor.device();
  if (use_nccl_ && device.is_cuda() && !message_device_) message_device_ = device;
  const bool stays_on_gpu = message_device_ == device && tensor.numel() > 0;
  auto work = make_ref<Work>(name, device, stays_on_gpu ? device : kCPU);
  work->is_message = true;
  Parcel parcel{tensor.dtype(),
                is_sending ? work->add_input(tensor) : work->add_output(tensor, -1)};
  if (stays_on_gpu) {
    parcel.ready = make_ref<runtime::Event>();
    parcel.ready->record(runtime::current_stream(device));
    parcel.end = work->gpu_end = make_ref<runtime::Event>();
  }
  const int other = static_cast<int>(peer.value_or(Mesh::kAnyRank));
  submit(work, message_lane(is_sending, other, tag),
         [is_sending, other, tag, parcel = std::move(parcel)](Transport& transport) {
           if (!is_sending) return transport.messages.receive(other, tag, parcel);
           transport.messages.send(other, tag, parcel);
           return Mesh::kAnyRank;
         });
  return work;
}

Ref<Work> Group::send(const Tensor& tensor, int64_t peer, uint32_t tag) {
  return start_message(true, tensor, peer, tag);
}

Ref<Work> Group::receive(const Tensor& tensor, std::optional<int64_t> peer, uint32_t tag) {
  return start_message(false, tensor, peer, tag);
}

void Group::settle_backlog() {
  // Settling lets other threads run, so the backlog is put in order first.
  std::vector<Ref<Work>> done;
  for (const Ref<Work>& work : backlog_) {
    if (work->is_done()) done.push_back(work);
  }
  size_t next = 0;
  std::erase_if(backlog_, [&](const Ref<Work>& work) {
    const bool is_done = next < done.size() && done[next] == work;
    next += is_done ? 1 : 0;
    return is_done;
  });
  for (const Ref<Work>& work : done) work->settle();
}

int Group::wait(Work& work, std::optional<Milliseconds> timeout, Poll poll) {
  using Clock = std::chrono::steady_clock;
  if (getpid() != process_) check_usable(work.name());
  // A collective keeps its own time.
  const bool is_limited = timeout || work.is_message;
  const Clock::time_point deadline = Clock::now() + timeout.value_or(timeout_);
  const auto left = [&] { return std::chrono::ceil<Milliseconds>(deadline - Clock::now()); };
  while (!work.wait_for(is_limited ? std::min(left(), kPollEvery) : kPollEvery)) {
    if (poll != nullptr) poll();
    if (!is_limited || left().count() > 0) continue;
    const std::string why = rushlight::format("{}: timed out after {} ms", work.name(),
                                              timeout.value_or(timeout_).count());
    if (!timeout) threads_->transport->shut(why);
    fail("{}", why);
  }
  settle_backlog();
  return work.finish();
}

void Group::close(Poll poll) {
  if (getpid() != process_) return;
  const auto last = make_ref<Work>("destroy_process_group", kCPU, kCPU);
  submit(last, kCollectiveLane, [](Transport& transport) {
    transport.nccl.close();
    for (NcclLink& link : transport.messages.links()) link.close();
    transport.shut("it was destroyed");
    return Mesh::kAnyRank;
  });
  while (!last->wait_for(kPollEvery)) {
    if (poll != nullptr) poll();
  }
  settle_backlog();
}

}  // namespace rushlight::distributed
