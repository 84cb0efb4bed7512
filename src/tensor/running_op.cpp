#include "rushlight/tensor/running_op.h"

#include <pthread.h>

#include <algorithm>
#include <vector>

namespace rushlight {
namespace {

/// The innermost op of each thread that is suspended.
RunningOp* first_suspended = nullptr;

/// No suspended op has seen the present storage of these, so none need keep it.
std::vector<const TensorImpl*>& rebound_since_suspension = *new std::vector<const TensorImpl*>;

// The child has none of those threads.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { first_suspended = nullptr; });

bool has_same_geometry(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.device() == b.device() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

[[noreturn]] void fail_in_use(std::string_view doing, std::string_view op) {
  fail("cannot {} while another thread is using it in {}. Guard both with a lock, or use a clone",
       doing, op.empty() ? "a backward pass" : op);
}

}  // namespace

constinit thread_local RunningOp* RunningOp::innermost = nullptr;

template <class Test>
bool RunningOp::uses(const Test& test) const {
  const auto is_among = [&](TensorList tensors) {
    return std::any_of(tensors.begin(), tensors.end(),
                       [&](const Tensor& tensor) { return tensor.defined() && test(tensor); });
  };
  return is_among(held_) || std::any_of(arguments_.begin(), arguments_.end(),
                                        [&](const Box& box) { return is_among(box.tensors()); });
}

std::string_view RunningOp::called_name() {
  std::string_view name;
  for (const RunningOp* op = innermost; op != nullptr && !op->name_.empty(); op = op->outer_) {
    name = op->name_;
  }
  return name;
}

bool RunningOp::is_overwriting() {
  if (innermost == nullptr || !innermost->in_place_) return false;
  const TensorImpl& target = *innermost->arguments_[0].tensor().impl();
  return target.references > 1 || target.wrapper != nullptr || target.base || target.severed;
}

void RunningOp::also_uses(const Tensor& tensor) {
  if (innermost != nullptr) innermost->held_.push_back(tensor);
}

void RunningOp::suspend() {
  rebound_since_suspension.clear();
  RunningOp* op = innermost;
  if (op != nullptr && op->suspensions_++ == 0) {
    op->next_suspended_ = std::exchange(first_suspended, op);
  }
}

void RunningOp::resume() {
  RunningOp* op = innermost;
  if (op == nullptr || --op->suspensions_ > 0) return;
  RunningOp** link = &first_suspended;
  while (*link != nullptr && *link != op) link = &(*link)->next_suspended_;
  if (*link != nullptr) *link = op->next_suspended_;
}

void RunningOp::check_rebinding(const Tensor& tensor, const Tensor& next) {
  if (first_suspended == nullptr) return;
  const auto& rebound = rebound_since_suspension;
  const bool was_seen = std::find(rebound.begin(), rebound.end(), tensor.impl()) == rebound.end();
  bool is_used = false;
  for (RunningOp* thread = first_suspended; thread != nullptr; thread = thread->next_suspended_) {
    for (RunningOp* op = thread; op != nullptr; op = op->outer_) {
      if (!op->uses([&](const Tensor& used) { return used.is(tensor); })) continue;
      if (!has_same_geometry(tensor, next)) {
        fail_in_use("change the shape, strides, dtype or device of a tensor", op->name_);
      }
      is_used = true;
      if (was_seen) op->held_.push_back(tensor.detached());
    }
  }
  if (was_seen && is_used) rebound_since_suspension.push_back(tensor.impl());
}

void RunningOp::check_moving(const Storage& storage, std::string_view doing) {
  for (RunningOp* thread = first_suspended; thread != nullptr; thread = thread->next_suspended_) {
    for (const RunningOp* op = thread; op != nullptr; op = op->outer_) {
      if (op->uses([&](const Tensor& used) { return used.storage().get() == &storage; })) {
        fail_in_use(doing, op->name_);
      }
    }
  }
}

}  // namespace rushlight
