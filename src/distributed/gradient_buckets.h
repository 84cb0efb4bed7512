#pragma once

#include "rushlight/autograd/node.h"
#include "rushlight/distributed/group.h"

namespace rushlight::distributed {

/// Averages the gradients of replicated parameters while the backward pass runs. Each gradient is
/// scaled into a flat bucket as it arrives, and a full bucket starts its all-reduce. A parameter
/// that had no `grad` then gets its part of the bucket, so nothing is copied back.
///
/// The first pass shows in which order gradients arrive, and rank 0's order then forms the buckets.
class GradientBuckets final : public Shared {
 public:
  struct Options {
    int64_t bucket_bytes = 0;
    /// Whether a rank may leave parameters out of a pass.
    bool allow_unused = false;
    /// Whether every pass accumulates into each parameter as many times as the first did.
    bool is_static = false;
    /// Arranges for `finish` to be called when the current backward pass ends.
    void (*finish_after_pass)(GradientBuckets& buckets) = nullptr;
    Group::Poll poll = nullptr;
  };

  /// Starts reducing a bucket in place of the all-reduce, and returns what waits for the result.
  /// The gradients are not scaled.
  using Custom = std::function<std::function<Tensor()>(int64_t index, bool is_last,
                                                       const Tensor& flat, IntList parameters)>;

  GradientBuckets(Ref<Group> group, TensorList parameters, std::vector<std::string> names,
                  Options options);
  ~GradientBuckets() override;

  /// Called before each forward pass. Raises if the last backward pass left the buckets half full.
  void prepare();
  /// Says whether the next backward pass is averaged.
  void arm(bool armed) { armed_ = armed; }
  /// Called when a backward pass reaches the model, if parameters may be unused.
  void expect_gradients();
  /// Waits for the buckets and sets the gradients.
  void finish();

  Custom custom;
  /// Of the sums. It starts as the number of ranks.
  int64_t divisor;

 private:
  class Hook;
  struct Member {
    Tensor parameter;
    std::string name;
    int64_t elements = 0;
    Ref<autograd::Node> accumulator;
    Ref<Hook> before;
    Ref<Hook> after;
    size_t bucket = 0;
    int64_t offset = 0;
    /// How many gradients it gets in a pass, and has got in this one.
    int64_t expected = 1;
    int64_t arrived = 0;
    bool is_placed = false;
    /// A gradient that was taken from autograd before it became `grad`.
    Tensor taken;
    /// Whether it has had a gradient since the last average.
    bool is_used = false;
  };
  struct Bucket {
    std::vector<int64_t> members;
    DType dtype = DType::Float32;
    Device device;
    int64_t elements = 0;
    size_t placed = 0;
    Tensor flat;
    std::function<Tensor()> result;
  };

  bool is_learning() const { return options_.is_static && passes_ == 0; }
  void form_buckets(IntList order);
  void adopt_first_ranks_order();
  void intercept(int64_t index, Tensor& gradient);
  void arrive(int64_t index, bool is_defined);
  void place(Member& member);
  void start_full_buckets();
  Tensor part_of(const Tensor& flat, const Member& member) const;
  std::vector<int32_t> used_anywhere();
  void reset();

  Ref<Group> group_;
  Options options_;
  std::vector<Member> members_;
  std::vector<Bucket> buckets_;
  /// The order of arrival in the first pass.
  std::vector<int64_t> order_;
  size_t started_ = 0;
  int64_t passes_ = 0;
  bool is_ordered_ = false;
  bool armed_ = false;
  bool has_begun_ = false;
  bool will_finish_ = false;
};

}  // namespace rushlight::distributed
