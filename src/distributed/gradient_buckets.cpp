#include "rushlight/distributed/gradient_buckets.h"

#include <algorithm>
#include <numeric>

#include "rushlight/autograd/history.h"
#include "rushlight/ops/pointwise/map.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::distributed {
namespace {

/// The first bucket is small, so that the network has work early.
constexpr int64_t kFirstBucketBytes = 1 << 20;

class Scale final : public ops::Mapping {
  ir::Tile map(List<ir::Tile> inputs, DType, DType result) const override {
    ops::name_kernel("scale_gradient");
    return (inputs[0].to(compute_type(result)) * inputs[1]).to(result);
  }
};

const Scale kScale;

void scale_into(const Tensor& out, const Tensor& gradient, double factor) {
  ops::MapOperands operands;
  operands.add(gradient);
  operands.add(ops::Argument(factor, compute_type(out.dtype())));
  ops::map_into(out, kScale, out.dtype(), operands);
}

template <class Number>
Tensor tensor_of(const std::vector<Number>& numbers, DType dtype) {
  Tensor tensor = Tensor::empty({std::ssize(numbers)}, dtype, kCPU);
  std::copy(numbers.begin(), numbers.end(), reinterpret_cast<Number*>(tensor.data()));
  return tensor;
}

template <class Number>
std::vector<Number> numbers_in(const Tensor& tensor) {
  const auto* first = reinterpret_cast<const Number*>(tensor.data());
  return {first, first + tensor.numel()};
}

}  // namespace

class GradientBuckets::Hook final : public autograd::Hook {
 public:
  Hook(GradientBuckets* owner, int64_t index, bool is_before)
      : owner(owner), index_(index), is_before_(is_before) {}

  void run(Tensors& gradients, TensorList incoming) override {
    const auto kept = Ref<GradientBuckets>::share(owner);
    if (!kept) return;
    if (is_before_) {
      kept->intercept(index_, gradients[0]);
    } else {
      kept->arrive(index_, incoming[0].defined());
    }
  }

  /// Null once that is gone, since a running pass may still hold the hook.
  GradientBuckets* owner;

 private:
  int64_t index_;
  bool is_before_;
};

GradientBuckets::GradientBuckets(Ref<Group> group, TensorList parameters,
                                 std::vector<std::string> names, Options options)
    : divisor(group->size()),
      group_(std::move(group)),
      options_(options),
      members_(parameters.size()) {
  options_.allow_unused |= options.is_static;
  names.resize(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].defined() || !parameters[i].requires_grad() ||
        !autograd::is_leaf(parameters[i])) {
      fail("DistributedDataParallel: {} is not a leaf that requires grad", names[i]);
    }
    members_[i] = {parameters[i], names[i], parameters[i].numel(),
                   autograd::gradient_edge(parameters[i]).node};
  }
  // Layers are usually declared in the order in which they run.
  std::vector<int64_t> order(members_.size());
  std::iota(order.rbegin(), order.rend(), 0);
  form_buckets(order);
  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    Member& member = members_[i];
    member.before = make_ref<Hook>(this, i, true);
    member.after = make_ref<Hook>(this, i, false);
    member.accumulator->pre_hooks.emplace_back(member.before);
    member.accumulator->post_hooks.emplace_back(member.after);
  }
}

GradientBuckets::~GradientBuckets() {
  for (const Member& member : members_) {
    member.before->owner = member.after->owner = nullptr;
    std::erase(member.accumulator->pre_hooks, Ref<autograd::Hook>(member.before));
    std::erase(member.accumulator->post_hooks, Ref<autograd::Hook>(member.after));
  }
}

void GradientBuckets::form_buckets(IntList order) {
  std::vector<Bucket> open;
  buckets_.clear();
  for (const int64_t index : order) {
    const Tensor& parameter = members_.at(index).parameter;
    auto bucket = std::find_if(open.begin(), open.end(), [&](const Bucket& each) {
      return each.dtype == parameter.dtype() && each.device == parameter.device();
    });
    if (bucket == open.end()) {
      bucket = open.insert(open.end(), {.dtype = parameter.dtype(), .device = parameter.device()});
    }
    bucket->members.push_back(index);
    members_[index].offset = bucket->elements;
    bucket->elements += members_[index].elements;
    const int64_t limit = options_.bucket_bytes;
    if (bucket->elements * size_of(bucket->dtype) >=
        (buckets_.empty() ? std::min(limit, kFirstBucketBytes) : limit)) {
      buckets_.push_back(std::move(*bucket));
      open.erase(bucket);
    }
  }
  buckets_.insert(buckets_.end(), open.begin(), open.end());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    for (const int64_t index : buckets_[i].members) members_[index].bucket = i;
  }
}

void GradientBuckets::adopt_first_ranks_order() {
  const Tensor order = tensor_of(order_, DType::Int64);
  const TensorList own(&order, 1);
  const bool is_root = group_->rank() == 0;
  group_->wait(*group_->start(Kind::Broadcast, is_root ? own : TensorList(),
                              is_root ? TensorList() : own, Reduction::None, 0),
               {}, options_.poll);
  order_ = numbers_in<int64_t>(order);
}

void GradientBuckets::prepare() {
  if (!has_begun_) return;
  std::string missing;
  for (const Member& member : members_) {
    if (member.arrived == 0 && missing.size() < 500) {
      missing += (missing.empty() ? "" : ", ") + member.name;
    }
  }
  const bool was_cut_short = will_finish_;
  reset();
  if (was_cut_short) fail("DistributedDataParallel: the last backward pass did not finish");
  fail(
      "DistributedDataParallel: the last backward pass was not averaged, because on rank {} it "
      "gave "
      "no gradient to: {}. If that is intended, pass find_unused_parameters=True",
      group_->rank(), missing);
}

void GradientBuckets::expect_gradients() {
  if (!armed_ || will_finish_) return;
  options_.finish_after_pass(*this);
  has_begun_ = will_finish_ = true;
}

void GradientBuckets::intercept(int64_t index, Tensor& gradient) {
  Member& member = members_[index];
  autograd::Node& node = *member.accumulator;
  // Hooks that were added later may change `grad` too, and the average is of what they leave.
  if (const Ref<autograd::Hook> own(member.after); node.post_hooks.back() != own) {
    std::erase(node.post_hooks, own);
    node.post_hooks.push_back(own);
  }
  // Autograd would copy it to `grad`, which nothing reads before it is replaced by the average.
  if (armed_ && !is_learning() && member.expected == 1 && member.arrived == 0 &&
      node.pre_hooks.size() == 1 && node.post_hooks.size() == 1 && !is_grad_enabled() &&
      member.parameter.requires_grad() && !autograd::grad(member.parameter).defined()) {
    member.taken = std::exchange(gradient, {});
  }
}

void GradientBuckets::arrive(int64_t index, bool is_defined) {
  Member& member = members_[index];
  // A gradient of None counts as zero, unless the parameter can be left out as unused.
  if (!is_defined && !member.taken.defined() && (options_.allow_unused || member.is_placed)) return;
  member.is_used = true;
  if (!armed_) return;
  has_begun_ = true;
  if (member.is_placed) {
    fail(
        "DistributedDataParallel: {} got a gradient after its bucket was sent. That happens when "
        "reentrant checkpoints share a parameter; pass use_reentrant=False to checkpoint, or "
        "static_graph=True if every step is alike",
        member.name);
  }
  ++member.arrived;
  if (options_.allow_unused) expect_gradients();
  if (!is_ordered_) {
    std::erase(order_, index);
    order_.push_back(index);
  }
  if (is_learning() || member.arrived < member.expected) return;
  place(member);
  start_full_buckets();
  if (started_ == buckets_.size()) expect_gradients();
}

Tensor GradientBuckets::part_of(const Tensor& flat, const Member& member) const {
  const Tensor& parameter = member.parameter;
  if (parameter.numel() != member.elements || parameter.dtype() != flat.dtype() ||
      parameter.device() != flat.device()) {
    fail("DistributedDataParallel: the size, dtype or device of {} changed after it was wrapped",
         member.name);
  }
  return Tensor::over(flat.storage(), flat.dtype(), parameter.sizes(),
                      dense_strides_like(parameter.sizes(), parameter.strides()),
                      flat.offset() + member.offset)
      .untracked();
}

void GradientBuckets::place(Member& member) {
  const GradMode recording(false);
  Bucket& bucket = buckets_[member.bucket];
  if (!bucket.flat.defined()) {
    bucket.flat = Tensor::empty({bucket.elements}, bucket.dtype, bucket.device);
  }
  const Tensor gradient =
      member.taken.defined() ? std::exchange(member.taken, {}) : autograd::grad(member.parameter);
  const Tensor part = part_of(bucket.flat, member);
  if (!gradient.defined()) {
    handles::fill_(part, 0);
  } else if (custom) {
    handles::copy_(part, gradient);
  } else {
    const bool is_marked = (gradient.layers() & bit(Layer::Conjugate)) != 0;
    scale_into(part, is_marked ? handles::clone(gradient) : gradient,
               1.0 / static_cast<double>(divisor));
  }
  member.is_placed = true;
  ++bucket.placed;
}

void GradientBuckets::start_full_buckets() {
  const GradMode recording(false);
  while (started_ < buckets_.size() &&
         buckets_[started_].placed == buckets_[started_].members.size()) {
    const size_t index = started_++;
    const Tensor flat = buckets_[index].flat;
    if (custom) {
      const std::vector<int64_t> members = buckets_[index].members;
      auto result = custom(static_cast<int64_t>(index), started_ == buckets_.size(), flat, members);
      buckets_.at(index).result = std::move(result);
      continue;
    }
    buckets_[index].result =
        [this, flat, work = group_->start(Kind::AllReduce, {flat}, {flat}, Reduction::Sum)] {
          group_->wait(*work, {}, options_.poll);
          return flat;
        };
  }
}

std::vector<int32_t> GradientBuckets::used_anywhere() {
  std::vector<int32_t> used;
  for (const Member& member : members_) used.push_back(member.is_used ? 1 : 0);
  if (!options_.allow_unused) return used;
  const Tensor flags = tensor_of(used, DType::Int32);
  group_->wait(*group_->start(Kind::AllReduce, {flags}, {flags}, Reduction::Max), {},
               options_.poll);
  return numbers_in<int32_t>(flags);
}

void GradientBuckets::finish() {
  if (!will_finish_) return;
  const GradMode recording(false);
  struct Reset {
    GradientBuckets& buckets;
    ~Reset() { buckets.reset(); }
  } const at_the_end{*this};

  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    Member& member = members_[i];
    if (!member.is_placed) place(member);
    if (!is_ordered_ && member.arrived == 0) order_.push_back(i);
    if (is_learning()) member.expected = member.arrived;
  }
  start_full_buckets();
  const std::vector<int32_t> used = used_anywhere();
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const std::function<Tensor()> result = buckets_[i].result;
    Tensor flat = result();
    if (!will_finish_) fail("DistributedDataParallel: forward was called during the backward pass");
    const Bucket& bucket = buckets_[i];
    if (flat.numel() != bucket.elements) {
      fail("DistributedDataParallel: a hook turned a bucket of {} elements into one of {}",
           bucket.elements, flat.numel());
    }
    if (!flat.is(bucket.flat)) {
      // The hook may use its tensor again.
      handles::copy_(bucket.flat, flat);
      flat = bucket.flat;
    }
    for (const int64_t index : bucket.members) {
      Member& member = members_[index];
      member.is_used = false;
      if (used[index] == 0) continue;
      if (const Tensor own = autograd::grad(member.parameter); own.defined()) {
        handles::copy_(own, part_of(flat, member));
      } else {
        autograd::set_grad(member.parameter, part_of(flat, member));
      }
    }
  }
  ++passes_;
  if (is_ordered_) return;
  adopt_first_ranks_order();
  form_buckets(order_);
  is_ordered_ = true;
}

void GradientBuckets::reset() {
  for (Member& member : members_) {
    member.arrived = 0;
    member.is_placed = false;
    member.taken = {};
  }
  for (Bucket& bucket : buckets_) {
    bucket.placed = 0;
    bucket.flat = {};
    bucket.result = nullptr;
  }
  order_.clear();
  started_ = 0;
  armed_ = has_begun_ = will_finish_ = false;
}

}  // namespace rushlight::distributed
