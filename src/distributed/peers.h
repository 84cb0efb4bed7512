#pragma once

// The protocol between the ranks of a group. Each exchange opens with a header, since Gloo ends the
// process, and NCCL hangs, when the ranks disagree. A short payload travels with its header.

#include <exception>

#include "rushlight/base/function_ref.h"
#include "rushlight/distributed/combiner.h"

namespace rushlight::distributed {

/// The ranks asked for different things. Nothing was written, and they are still in step.
class Disagreement final : public std::exception {
 public:
  explicit Disagreement(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

/// Every method waits for other ranks. Collectives take turns, and so do the messages that share a
/// direction, a peer and a tag. After any error but a Disagreement, only `abort` may be called.
class Peers {
 public:
  /// A group of one has no mesh.
  Peers(int rank, int size, std::unique_ptr<Mesh> mesh);

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Checks that all ranks make the same call with matching sizes. Returns whether all said `vote`.
  bool agree(const Collective& collective, bool vote, Milliseconds timeout);
  /// Agrees on a collective over host memory, and carries it out.
  void run(const Collective& collective, const Combiner& combiner, Milliseconds timeout);
  /// Hands rank 0's bytes to the others, unchecked.
  void share(Span bytes, Milliseconds timeout);

  // One of the four steps of a message, unchecked. These wait for as long as it takes.
  void send(int peer, uint32_t tag, int step, Span bytes);
  /// Returns the sender.
  int receive(int peer, uint32_t tag, int step, Span room);

  void abort() noexcept;

 private:
  bool is_short(Span payload) const { return payload.bytes <= short_bytes_; }
  std::byte* letter(std::vector<std::byte>& box, int peer) const;
  /// What `peer` sent with its header.
  std::byte* enclosure(int peer);
  /// Sends and receives what is not empty, and waits for it all.
  void exchange(uint64_t slot, FunctionRef<Span(int)> send, FunctionRef<Span(int)> receive,
                Milliseconds timeout);
  void move(const Collective& collective, Milliseconds timeout);
  /// If `is_answered`, each rank's result then replaces what the others sent to it.
  void reduce(const std::vector<Span>& sends, Span result, bool is_answered,
              const Combiner& combiner, Milliseconds timeout);

  int rank_;
  int size_;
  std::unique_ptr<Mesh> mesh_;
  int64_t short_bytes_;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
  std::vector<std::byte> scratch_;
  /// The other ranks, starting with the next, so that not all send to the same one first.
  std::vector<int> others_;
};

}  // namespace rushlight::distributed
