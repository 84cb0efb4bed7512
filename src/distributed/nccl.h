#pragma once

// NCCL, opened at run time. The build needs neither it nor its header.

#include <condition_variable>
#include <mutex>

#include "rushlight/distributed/peers.h"
#include "rushlight/runtime/stream.h"

namespace rushlight::distributed {

/// Opens the library at `path`, unless one is open. Returns its version, as 22705 for 2.27.5.
int64_t load_nccl(const std::string& path);

/// Raises unless NCCL is open and can do this.
void check_for_nccl(const Signature& signature);

/// What the ranks of a communicator meet by.
struct UniqueId {
  std::byte bytes[128];
};

/// A group's communicator on one GPU. It connects at its first collective.
class Nccl {
 public:
  /// Agrees on `collective`, and then queues it on `stream` behind `ready`.
  void run(Peers& peers, const Collective& collective, const runtime::Event& ready,
           runtime::Stream& stream, Milliseconds timeout);
  /// Lets queued collectives finish.
  void close() noexcept;
  /// Stops them.
  void abort() noexcept;

 private:
  void* communicator_ = nullptr;
};

/// A communicator of two ranks, for their messages, which so wait neither for collectives nor for
/// third ranks. It connects at the first. It is thread-safe.
class NcclLink {
 public:
  struct Turn {
    int64_t number;
    /// In the first turn only.
    UniqueId id;
  };

  /// The lower of the ranks hands out the turns, and both then `queue` each.
  Turn next_turn();
  runtime::Stream& stream(Device device);
  /// Waits for the earlier turns, and then queues a send or receive between `ready` and `end`.
  void queue(const Turn& turn, bool is_lower, bool is_sending, Span span,
             const runtime::Event& ready, runtime::Event& end, runtime::Stream& stream);
  /// Makes those who wait for their turn raise.
  void shut() noexcept;
  /// These shut it too. The first lets queued messages finish, and the second stops them.
  void close() noexcept;
  void abort() noexcept;

 private:
  void* take_communicator() noexcept;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t handed_out_ = 0;
  int64_t queued_ = 0;
  bool is_shut_ = false;
  runtime::Stream* stream_ = nullptr;
  /// Null too while a thread is using it.
  void* communicator_ = nullptr;
};

}  // namespace rushlight::distributed
