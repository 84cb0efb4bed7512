#pragma once

#include <optional>

#include "rushlight/base/function_ref.h"
#include "rushlight/distributed/collective.h"
#include "rushlight/distributed/lanes.h"
#include "rushlight/distributed/work.h"

namespace rushlight::distributed {

/// Processes that run collectives together. Calls return at once, and background threads carry them
/// out in the order in which they were made. After a timeout or a lost connection the group closes,
/// so that every rank raises.
class Group final : public Shared {
 public:
  /// Returns the address that each rank has for this one, given those that this one has for them.
  using Introduce = FunctionRef<std::vector<std::string>(const std::vector<std::string>&)>;
  /// Called now and then during a wait. It may raise to end the wait.
  using Poll = void (*)();

  /// Connects to the other ranks. Without `use_nccl`, CUDA tensors go through the host.
  Group(const MeshOptions& options, bool use_nccl, Introduce introduce);
  ~Group() override;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// A rank gives no, one or `size()` inputs and outputs, as its part in the collective is. The
  /// root of a broadcast has no output.
  Ref<Work> start(Kind kind, TensorList inputs, TensorList outputs,
                  Reduction reduction = Reduction::None, int64_t root = -1,
                  std::optional<Milliseconds> timeout = {});
  Ref<Work> send(const Tensor& tensor, int64_t peer, uint32_t tag);
  /// From any rank, without a `peer`.
  Ref<Work> receive(const Tensor& tensor, std::optional<int64_t> peer, uint32_t tag);

  /// Returns what `Work::finish` does. If `timeout` passes first it raises, and the work goes on.
  int wait(Work& work, std::optional<Milliseconds> timeout = {}, Poll poll = nullptr);
  /// Waits for the collectives, and ends the messages that nobody has waited for.
  void close(Poll poll);

 private:
  struct Transport;

  void check_usable(std::string_view name) const;
  int checked_rank(std::string_view name, int64_t rank) const;
  Ref<Work> start_message(bool is_sending, const Tensor& tensor, std::optional<int64_t> peer,
                          uint32_t tag);
  void submit(const Ref<Work>& work, uint64_t lane, std::function<int(Transport&)> job);
  void settle_backlog();

  int rank_;
  int size_;
  Milliseconds timeout_;
  bool use_nccl_;
  int64_t process_;
  runtime::Stream* nccl_stream_ = nullptr;
  /// The GPU whose messages go through NCCL: the first to have had one.
  std::optional<Device> message_device_;
  /// On the heap, so that a child of `fork` can leave it alone.
  struct Threads {
    std::shared_ptr<Transport> transport;
    Lanes lanes;
  };
  std::unique_ptr<Threads> threads_;
  /// Work whose memory the transport may still use, whether or not its caller has kept it.
  std::vector<Ref<Work>> backlog_;
};

}  // namespace rushlight::distributed
