#pragma once

// Messages from one rank to another. Each opens with a head, so that one that its receive does not
// fit is an error rather than the end of the process. Between two GPUs the rest goes through NCCL.

#include "rushlight/distributed/nccl.h"

namespace rushlight::distributed {

/// One end of a message: what is sent, or the room for it.
struct Parcel {
  DType dtype = DType::UInt8;
  Span span;
  /// If the span is on a GPU: when it may be used, and what marks the end of its use.
  Ref<runtime::Event> ready;
  Ref<runtime::Event> end;
};

/// Every method waits for as long as it takes. Messages that share a direction, a peer and a tag
/// take turns. All that are on a GPU must be on the same one.
class Messages {
 public:
  explicit Messages(Peers& peers) : peers_(peers), links_(peers.size()) {}

  void send(int peer, uint32_t tag, const Parcel& parcel);
  /// Returns the sender.
  int receive(int peer, uint32_t tag, const Parcel& room);

  std::vector<NcclLink>& links() { return links_; }

 private:
  void transfer(int peer, uint32_t tag, const Parcel& parcel, bool is_sending);
  void stage(int peer, const Parcel& parcel, std::byte* host, bool is_sending);

  Peers& peers_;
  std::vector<NcclLink> links_;
};

}  // namespace rushlight::distributed
