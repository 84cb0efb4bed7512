#include "rushlight/autograd/forward.h"

#include <algorithm>
#include <limits>

#include "rushlight/autograd/engine.h"
#include "rushlight/autograd/history.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/tensor/batch.h"
#include "rushlight/tensor/conjugation.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/operator.h"

namespace rushlight::autograd {
namespace {

/// The tangent of one storage at one level. It is never written to: a change replaces `flat`.
struct Tangent final : Shared {
  Tensor flat;  ///< Of real numbers, even for a complex storage.
  uint64_t level_id = 0;
  Storage* storage = nullptr;  ///< Null once that has died.
};

/// What `Storage::tangents` holds: one for each open level that has given the storage one.
struct Tangents final : Shared {
  ~Tangents() override {
    for (const Ref<Tangent>& tangent : each) tangent->storage = nullptr;
  }

  std::vector<Ref<Tangent>> each;
};

Tangents* tangents_of(const Storage& storage) {
  return static_cast<Tangents*>(storage.tangents.get());
}

/// With its last tangent gone, a storage is an ordinary one again.
void detach_from_storage(const Ref<Tangent>& tangent) {
  Storage* storage = std::exchange(tangent->storage, nullptr);
  if (storage == nullptr) return;
  std::vector<Ref<Tangent>>& each = tangents_of(*storage)->each;
  std::erase(each, tangent);
  if (!each.empty()) return;
  storage->tangents = {};
  storage->layers &= ~bit(Layer::Forward);
}

struct Level {
  uint64_t id;
  /// A tangent's history may save its own primal. Detaching these at the end breaks such cycles.
  std::vector<Ref<Tangent>> tangents;
  size_t prune_at = 64;
};

std::atomic<uint64_t> next_level_id = 1;
thread_local std::vector<Level> levels;
thread_local int64_t level_limit = std::numeric_limits<int64_t>::max();

Level& existing_level(int64_t level) {
  if (level < 0 || level >= static_cast<int64_t>(levels.size())) {
    fail("there is no dual level {}; enter one with forward_ad.dual_level()", level);
  }
  return levels[level];
}

Tangent* find_tangent(const Storage& storage, int64_t level) {
  const uint64_t id = existing_level(level).id;
  if (!storage.tangents) return nullptr;
  for (const Ref<Tangent>& tangent : tangents_of(storage)->each) {
    if (tangent->level_id == id) return tangent.get();
  }
  return nullptr;
}

Tangent& add_tangent(Storage& storage, int64_t index) {
  Level& level = levels[index];
  if (level.tangents.size() >= level.prune_at) {
    std::erase_if(level.tangents, [](const Ref<Tangent>& each) { return each->is_unique(); });
    level.prune_at = 2 * level.tangents.size() + 64;
  }
  const Ref<Tangent> tangent = level.tangents.emplace_back(make_ref<Tangent>());
  tangent->level_id = level.id;
  tangent->storage = &storage;
  if (!storage.tangents) storage.tangents = make_ref<Tangents>();
  tangents_of(storage)->each.push_back(tangent);
  storage.layers |= bit(Layer::Forward);
  return *tangent;
}

Tensor part_of(const Tensor& flat, const Tensor& view) {
  return Placement(view).view_of(flat, flat.offset());
}

bool has_tangent(const Tensor& tensor, int64_t level) {
  return tensor.defined() && is_inexact(tensor.dtype()) &&
         find_tangent(*tensor.storage(), level) != nullptr;
}

bool has_visible_tangent(const Tensor& tensor) {
  for (int64_t level = 0; level < visible_dual_levels(); ++level) {
    if (has_tangent(tensor, level)) return true;
  }
  return false;
}

bool any_argument(const Call& call, FunctionRef<bool(const Tensor&)> test) {
  for (const Box& argument : call.arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (tensor.defined() && test(tensor)) return true;
    }
  }
  return false;
}

Tensor new_leaf(const Tensor& tensor) {
  Tensor leaf = tensor.detached();
  set_requires_grad(leaf, true);
  return leaf;
}

/// The history of a tangent may have saved these. No one can ask for their gradients any more.
void retire_leaves(TensorList tensors) {
  for (const Tensor& tensor : tensors) {
    if (is_leaf(tensor)) set_requires_grad(tensor, false);
  }
}

/// The tangents of `results`, which were computed from `inputs` with grad mode on.
///
/// The backward pass is linear in its seed, so differentiating it with respect to the seed gives
/// the Jacobian's other side. That way one derivative serves both modes.
Tensors push_forward(TensorList results, TensorList inputs, TensorList tangents) {
  Tensors seeds;
  for (const Tensor& result : results) {
    const Suppressing constant(bit(Layer::Forward));
    // Any value would do, but a formula may treat a gradient of 0 as a special case.
    const Tensor seed = handles::zeros_like(result);
    handles::fill_(seed, 1);
    seeds.push_back(new_leaf(seed));
  }
  BackwardOptions options{
      .retain_graph = true, .create_graph = true, .inputs = inputs, .accumulate = false};
  const Tensors pulled = backward(results, seeds, options);
  Tensors roots;
  Tensors directions;
  for (size_t i = 0; i < pulled.size(); ++i) {
    if (!pulled[i].defined() || !pulled[i].requires_grad()) continue;
    roots.push_back(pulled[i]);
    directions.push_back(tangents[i]);
  }
  options.inputs = seeds;
  Tensors pushed = backward(roots, directions, options);
  retire_leaves(seeds);
  return pushed;
}

/// Runs an op that has a derivative, and gives its results their tangents.
Results run_with_tangents(const Call& call) {
  const bool recording = is_grad_enabled();
  const GradMode differentiable(true);
  // Stand-ins keep the caller's graph, and its hooks, out of the passes below.
  Tensors originals;
  Tensors stand_ins;
  const MappedArguments arguments(call.arguments, [&](const Tensor& tensor, size_t) {
    const bool tracked = recording && tensor.requires_grad();
    if (!has_visible_tangent(tensor)) return tracked ? tensor : tensor.detached();
    originals.push_back(tensor);
    stand_ins.push_back(tracked ? handles::alias(tensor) : new_leaf(tensor));
    return stand_ins.back();
  });
  Results results;
  {
    const Suppressing plain(bit(Layer::Forward));
    results = call.op.call(arguments.boxes);
  }
  Tensors outputs;
  for (const Tensor& result : results.tensors) {
    if (result.defined() && result.requires_grad()) outputs.push_back(result);
  }

  const bool tracked =
      recording && any_argument(call, [](const Tensor& each) { return each.requires_grad(); });
  for (int64_t level = 0, count = visible_dual_levels(); level < count && !outputs.empty();
       ++level) {
    const ScopedValue<int64_t> outer_only(level_limit, level);
    Tensors inputs;
    Tensors tangents;
    bool tangents_tracked = tracked;
    for (size_t i = 0; i < originals.size(); ++i) {
      if (!has_tangent(originals[i], level)) continue;
      inputs.push_back(stand_ins[i]);
      tangents.push_back(tangent_of(originals[i], level));
      tangents_tracked |= recording && tangents.back().requires_grad();
    }
    if (inputs.empty()) continue;
    const Tensors pushed = push_forward(outputs, inputs, tangents);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor tangent = pushed[i].defined() ? pushed[i] : handles::zeros_like(outputs[i]);
      set_tangent(outputs[i], tangents_tracked ? tangent : tangent.detached(), level);
    }
  }
  retire_leaves(stand_ins);
  for (Tensor& result : results.tensors) {
    if (result.defined() && !tracked) result = result.detached();
  }
  return results;
}

void run_in_place_with_tangents(const Call& call) {
  const Tensor& target = call.arguments[0].tensor();
  if (is_grad_enabled()) check_in_place(call.op.name(), target);
  // The op may save what it is about to overwrite.
  const MappedArguments arguments(call.arguments, [&](const Tensor& tensor, size_t) {
    return tensor.storage() == target.storage() ? handles::clone(tensor) : tensor;
  });
  const Tensor result = call.op.call(arguments.boxes).as<Tensor>();
  check_result_fits(call.op.name(), result.sizes(), result.dtype(), target);
  {
    const Suppressing plain(bit(Layer::Forward));
    handles::copy_(target, result);
  }
  for (int64_t level = 0; level < visible_dual_levels() && is_inexact(target.dtype()); ++level) {
    set_tangent(target, tangent_of(result, level), level);
  }
}

Results forward_layer(const Call& call) {
  const Differentiation kind = call.op.differentiation();
  const bool is_view = call.op.schema().is_view;
  if (any_argument(call, has_visible_tangent)) {
    if (is_view ? kind != Differentiation::Constant
                : kind == Differentiation::Composed && !call.in_place) {
      return call.proceed();
    }
    if (call.in_place) {
      run_in_place_with_tangents(call);
      return {};
    }
    if (kind == Differentiation::Derivative) return run_with_tangents(call);
  }
  const Suppressing plain(bit(Layer::Forward));
  Results results = call.proceed();
  if (is_view && kind == Differentiation::Constant) drop_tangents(results.tensors[0]);
  return results;
}

const LayerHandler kForwardLayer{Layer::Forward, forward_layer};

}  // namespace

int64_t enter_dual_level() {
  levels.push_back({next_level_id++});
  return static_cast<int64_t>(levels.size()) - 1;
}

void exit_dual_level() {
  if (levels.empty()) fail("there is no dual level to leave");
  const Level ended = std::move(levels.back());
  levels.pop_back();
  for (const Ref<Tangent>& tangent : ended.tangents) detach_from_storage(tangent);
}

int64_t visible_dual_levels() { return std::min(static_cast<int64_t>(levels.size()), level_limit); }

int64_t limit_dual_levels(int64_t count) { return std::exchange(level_limit, count); }

bool is_forward_mode_active() { return visible_dual_levels() > 0; }

bool is_inside_dual_level() { return !levels.empty(); }

Tensor tangent_of(const Tensor& tensor, int64_t level) {
  if (!has_tangent(tensor, level)) return {};
  return part_of(find_tangent(*tensor.storage(), level)->flat, tensor);
}

Tensor drop_tangents(Tensor tensor) {
  if ((tensor.storage()->layers & bit(Layer::Forward)) != 0) {
    tensor.rebind(alias_of(tensor.storage()), tensor.dtype(), tensor.sizes(), tensor.strides(),
                  tensor.offset());
  }
  return tensor;
}

Tensor primal_of(const Tensor& tensor, int64_t level) {
  if (!has_tangent(tensor, level)) return tensor;
  const ScopedValue<int64_t> outer_only(level_limit, level);
  return handles::clone(tensor);
}

void set_tangent(const Tensor& tensor, const Tensor& tangent, int64_t level) {
  const auto existing = Ref<Tangent>::share(find_tangent(*tensor.storage(), level));
  if (!existing && !tangent.defined()) return;
  const ScopedValue<int64_t> outer_only(level_limit, level);
  const int64_t bytes = tensor.storage()->bytes();
  const DType part = real_type(tensor.dtype());
  const Tensor flat = Tensor::empty({bytes / size_of(part)}, part, tensor.device());
  if (tensor.numel() * size_of(tensor.dtype()) < bytes || !tensor.is_dense()) {
    if (existing) {
      handles::copy_(flat, existing->flat);
    } else {
      handles::fill_(flat, 0);
    }
  }
  if (tangent.defined()) {
    handles::copy_(part_of(flat, tensor), tangent);
  } else {
    handles::fill_(part_of(flat, tensor), 0);
  }
  (existing ? *existing : add_tangent(*tensor.storage(), level)).flat = flat;
}

Tensor make_dual(const Tensor& primal, const Tensor& tangent, int64_t level) {
  existing_level(level);
  if (!is_inexact(primal.dtype()) || !is_inexact(tangent.dtype())) {
    fail<ValueError>("make_dual needs floating point tensors, but got {} and {}", primal.dtype(),
                     tangent.dtype());
  }
  if (primal.sizes() != tangent.sizes()) {
    fail("a tangent of shape {} does not fit a primal of shape {}", tangent.sizes(),
         primal.sizes());
  }
  if (has_tangent(primal, level)) fail("the primal already has a tangent at dual level {}", level);
  Tensor dual = handles::clone(primal);
  set_tangent(dual, tangent, level);
  return dual;
}

}  // namespace rushlight::autograd
