#include "rushlight/distributed/peers.h"

#include <algorithm>
#include <cstring>

#include "rushlight/base/error.h"

namespace rushlight::distributed {
namespace {

constexpr uint64_t kHeaderSlot = Mesh::kFirstSlot;
constexpr uint64_t kPayloadSlot = Mesh::kFirstSlot + 1;
constexpr uint64_t kResultSlot = Mesh::kFirstSlot + 2;
constexpr uint64_t message_slot(uint32_t tag, int step) {
  return Mesh::kFirstSlot + 4 * (uint64_t{tag} + 1) + step;
}

/// How much may travel with the headers of one collective, to all peers together.
constexpr int64_t kEnclosedBytes = 128 << 10;
/// A reduction is received in rounds of this much, from all peers together, but of no less than
/// kLeastPieceBytes from each. Several rounds are under way at once.
constexpr int64_t kRoundBytes = 2 << 20;
constexpr int64_t kLeastPieceBytes = 128 << 10;
constexpr int64_t kRoundsAhead = 2;
constexpr int64_t kAlignment = 64;
constexpr Milliseconds kForever = std::chrono::hours(24 * 365 * 100);

struct Header {
  Signature signature;
  /// The bytes that the sender has for the receiver, and wants from it.
  int64_t offers;
  int64_t expects;
  /// A hash of all that the sender offers, less one of all that it expects. These cancel out over
  /// the group if every pair matches, so every rank learns of a mismatch between any two.
  uint64_t balance;
  bool vote;
};
static_assert(sizeof(Header) <= kAlignment);

uint64_t hash_of(int from, int to, int64_t bytes) {
  uint64_t hash = static_cast<uint64_t>(from) << 32 | static_cast<uint64_t>(to);
  for (const uint64_t addend : {uint64_t{1}, static_cast<uint64_t>(bytes), uint64_t{1}}) {
    hash = (hash + addend) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

std::string describe(const Signature& call) {
  if (call.kind == Kind::Barrier) return "barrier";
  std::string text = rushlight::format("{} on {}", call.name(), call.dtype);
  if (call.reduction != Reduction::None) {
    text += rushlight::format(" with {}", kReductionNames[static_cast<int>(call.reduction)]);
  }
  if (call.root >= 0) text += rushlight::format(", rooted at rank {}", call.root);
  return call.on_nccl ? text + ", through NCCL" : text;
}

void copy_if_apart(void* to, const void* from, int64_t bytes) {
  if (bytes > 0 && to != from) std::memmove(to, from, bytes);
}

Span part_of(Span whole, int64_t start, int64_t bytes) {
  if (start >= whole.bytes) return {};
  return {whole.data + start, std::min(bytes, whole.bytes - start)};
}

/// Sends and receives that are waited for together. Empty ones are left out.
class Batch {
 public:
  explicit Batch(Mesh* mesh) : mesh_(mesh) {}

  void send(int peer, uint64_t slot, Span span) { post(&Mesh::send, peer, slot, span); }
  void receive(int peer, uint64_t slot, Span span) { post(&Mesh::receive, peer, slot, span); }

  void wait(Milliseconds timeout) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point deadline = Clock::now() + timeout;
    for (const auto& [peer, transfer] : transfers_) {
      try {
        transfer->wait(
            std::max(std::chrono::ceil<Milliseconds>(deadline - Clock::now()), Milliseconds(1)));
      } catch (const std::exception& error) {
        if (Clock::now() < deadline) fail_lost(peer, error);
        fail("timed out after {} ms, waiting for rank {}", timeout.count(), peer);
      }
    }
    transfers_.clear();
  }

 private:
  [[noreturn]] static void fail_lost(int peer, const std::exception& error) {
    fail("lost the connection to rank {} ({})", peer, std::string_view(error.what()));
  }

  void post(decltype(&Mesh::send) how, int peer, uint64_t slot, Span span) {
    try {
      if (span.bytes > 0) transfers_.emplace_back(peer, (mesh_->*how)(peer, slot, span));
    } catch (const std::exception& error) {
      fail_lost(peer, error);
    }
  }

  Mesh* mesh_;
  std::vector<std::pair<int, std::unique_ptr<Mesh::Transfer>>> transfers_;
};

}  // namespace

Peers::Peers(int rank, int size, std::unique_ptr<Mesh> mesh)
    : rank_(rank),
      size_(size),
      mesh_(std::move(mesh)),
      short_bytes_(kEnclosedBytes / size / kAlignment * kAlignment),
      outbox_(size * (kAlignment + short_bytes_)),
      inbox_(outbox_.size()) {
  for (int step = 1; step < size; ++step) others_.push_back((rank + step) % size);
}

void Peers::abort() noexcept {
  if (mesh_) mesh_->abort();
}

std::byte* Peers::letter(std::vector<std::byte>& box, int peer) const {
  return box.data() + peer * (kAlignment + short_bytes_);
}

std::byte* Peers::enclosure(int peer) { return letter(inbox_, peer) + kAlignment; }

void Peers::exchange(uint64_t slot, FunctionRef<Span(int)> send, FunctionRef<Span(int)> receive,
                     Milliseconds timeout) {
  Batch batch(mesh_.get());
  // Sends come first: Gloo's thread spins on whatever arrives while this one is writing.
  for (const int peer : others_) batch.send(peer, slot, send(peer));
  for (const int peer : others_) batch.receive(peer, slot, receive(peer));
  batch.wait(timeout);
}

bool Peers::agree(const Collective& collective, bool vote, Milliseconds timeout) {
  const auto& [signature, sends, receives] = collective;
  uint64_t balance = 0;
  for (int peer = 0; peer < size_; ++peer) {
    balance += hash_of(rank_, peer, sends[peer].bytes) - hash_of(peer, rank_, receives[peer].bytes);
  }
  const auto write = [&](int peer) {
    const Span payload = collective.sends[peer];
    const Header header{collective.signature, payload.bytes, collective.receives[peer].bytes,
                        balance, vote};
    const int64_t enclosed = is_short(payload) && !header.signature.on_nccl ? payload.bytes : 0;
    std::byte* start = letter(peer == rank_ ? inbox_ : outbox_, peer);
    std::memcpy(start, &header, sizeof(header));
    copy_if_apart(start + kAlignment, payload.data, enclosed);
    return Span{start, kAlignment + enclosed};
  };
  write(rank_);
  exchange(
      kHeaderSlot, write,
      [&](int peer) { return Span{letter(inbox_, peer), kAlignment + short_bytes_}; }, timeout);

  uint64_t total = 0;
  std::string sizes;
  for (int peer = 0; peer < size_; ++peer) {
    Header theirs{};
    std::memcpy(&theirs, letter(inbox_, peer), sizeof(theirs));
    if (theirs.signature != signature) {
      throw Disagreement(rushlight::format("rank {} called {}, but rank {} called {}", rank_,
                                           describe(signature), peer, describe(theirs.signature)));
    }
    const auto compare = [&](int from, int64_t offered, int to, int64_t expected) {
      if (offered == expected || !sizes.empty()) return;
      const int64_t element = size_of(theirs.signature.dtype);
      sizes = rushlight::format("rank {} has {} elements for rank {}, which expects {}", from,
                                offered / element, to, expected / element);
    };
    compare(peer, theirs.offers, rank_, receives[peer].bytes);
    compare(rank_, sends[peer].bytes, peer, theirs.expects);
    total += theirs.balance;
    vote &= theirs.vote;
  }
  if (total != 0 && sizes.empty()) sizes = "the sizes that other ranks gave do not match";
  if (!sizes.empty()) throw Disagreement(sizes);
  return vote;
}

void Peers::run(const Collective& collective, const Combiner& combiner, Milliseconds timeout) {
  agree(collective, true, timeout);
  const auto& [signature, sends, receives] = collective;
  if (signature.kind == Kind::Broadcast && size_ > 2) {
    const Span values =
        signature.root == rank_ ? sends[(rank_ + 1) % size_] : receives[signature.root];
    if (!is_short(values)) return mesh_->broadcast(values, signature.root, timeout);
  }
  if (signature.reduction == Reduction::None) return move(collective, timeout);

  const Span result = receives[rank_];
  // Two ranks send no more by swapping all that they have, which saves the answer's round trip.
  const bool is_swapped = size_ == 2 && result.bytes <= kRoundBytes;
  if (signature.kind != Kind::AllReduce || is_short(result) || is_swapped) {
    return reduce(sends, result, false, combiner, timeout);
  }
  copy_if_apart(result.data, sends[rank_].data, result.bytes);
  const int64_t share = (result.bytes / size_ / kAlignment + 1) * kAlignment;
  std::vector<Span> shares;
  for (int peer = 0; peer < size_; ++peer) shares.push_back(part_of(result, peer * share, share));
  reduce(shares, shares[rank_], true, combiner, timeout);
}

void Peers::move(const Collective& collective, Milliseconds timeout) {
  const auto if_long = [&](Span span) { return is_short(span) ? Span() : span; };
  exchange(
      kPayloadSlot, [&](int peer) { return if_long(collective.sends[peer]); },
      [&](int peer) { return if_long(collective.receives[peer]); }, timeout);
  for (int peer = 0; peer < size_; ++peer) {
    const Span room = collective.receives[peer];
    if (peer == rank_) {
      copy_if_apart(room.data, collective.sends[peer].data, room.bytes);
    } else if (is_short(room)) {
      copy_if_apart(room.data, enclosure(peer), room.bytes);
    }
  }
}

/// Each rank combines what is sent to it, in the order of the ranks. So a result's bits do not
/// depend on which rank works it out.
void Peers::reduce(const std::vector<Span>& sends, Span result, bool is_answered,
                   const Combiner& combiner, Milliseconds timeout) {
  const auto is_enclosed = [&](Span span) { return !is_answered && is_short(span); };
  const int64_t step =
      std::max(kRoundBytes / std::max(size_ - 1, 1) / kAlignment * kAlignment, kLeastPieceBytes);
  const int64_t rounds = (result.bytes + step - 1) / step;
  const int64_t ahead = std::min(rounds, kRoundsAhead);
  const int64_t room = is_enclosed(result) ? 0 : std::min(step, result.bytes);
  if (const auto needed = static_cast<size_t>(room * size_ * ahead); scratch_.size() < needed) {
    scratch_.resize(needed);
  }
  const auto landing = [&](int64_t round, int peer) {
    return room == 0 ? enclosure(peer) : scratch_.data() + (round % ahead * size_ + peer) * room;
  };

  std::vector<Batch> arrivals;
  const auto expect = [&](int64_t round) {
    Batch& batch = arrivals.emplace_back(mesh_.get());
    const int64_t bytes = room == 0 ? 0 : part_of(result, round * step, step).bytes;
    for (const int peer : others_) batch.receive(peer, kPayloadSlot, {landing(round, peer), bytes});
  };
  // Gloo holds a send back until its receive is posted. An answer lands where its piece was, but
  // cannot come before that has arrived.
  Batch rest(mesh_.get());
  for (const int peer : others_) {
    for (int64_t start = 0; start < sends[peer].bytes && !is_enclosed(sends[peer]); start += step) {
      rest.send(peer, kPayloadSlot, part_of(sends[peer], start, step));
      if (is_answered) rest.receive(peer, kResultSlot, part_of(sends[peer], start, step));
    }
  }

  for (int64_t round = 0; round < ahead; ++round) expect(round);
  for (int64_t round = 0; round < rounds; ++round) {
    arrivals[round].wait(timeout);
    // In place, nothing may be overwritten before it has gone.
    if (rounds == 1 && !is_answered && sends[(rank_ + 1) % size_].data == result.data) {
      rest.wait(timeout);
    }
    const Span part = part_of(result, round * step, step);
    const auto given_by = [&](int peer) {
      return peer == rank_ ? sends[peer].data + round * step : landing(round, peer);
    };
    const std::byte* partial = given_by(0);
    for (int peer = 1; peer < size_; ++peer) {
      // The result may be this rank's own contribution, so it is written last.
      std::byte* out = peer + 1 == size_ ? part.data : landing(round, 0);
      combiner.combine(out, partial, given_by(peer), part.bytes / combiner.element_bytes());
      partial = out;
    }
    copy_if_apart(part.data, partial, part.bytes);
    combiner.finish(part, size_);
    if (round + ahead < rounds) expect(round + ahead);
    for (const int peer : others_) rest.send(peer, kResultSlot, is_answered ? part : Span());
  }
  rest.wait(timeout);
}

void Peers::share(Span bytes, Milliseconds timeout) {
  if (mesh_) mesh_->broadcast(bytes, 0, timeout);
}

void Peers::send(int peer, uint32_t tag, int step, Span bytes) {
  mesh_->send(peer, message_slot(tag, step), bytes)->wait(kForever);
}

int Peers::receive(int peer, uint32_t tag, int step, Span room) {
  return mesh_->receive(peer, message_slot(tag, step), room)->wait(kForever);
}

}  // namespace rushlight::distributed
