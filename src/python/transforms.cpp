// What `rushlight.func` and `autograd.forward_ad` are built on.

#include <unordered_set>

#include "rushlight/autograd/forward.h"
#include "rushlight/autograd/history.h"
#include "rushlight/ops/batching/rules.h"
#include "rushlight/python/autograd.h"

namespace rushlight::python {
namespace {

Randomness parse_randomness(std::string_view word) {
  if (word == "error") return Randomness::Error;
  if (word == "different") return Randomness::Different;
  if (word == "same") return Randomness::Same;
  fail("vmap: randomness must be 'error', 'different' or 'same', but got '{}'", word);
}

/// Whether the history of any of `tensors` reaches a leaf that is not among `leaves`.
bool reaches_other_leaves(TensorList tensors, TensorList leaves) {
  std::unordered_set<const autograd::Node*> seen;
  for (const Tensor& leaf : leaves) seen.insert(autograd::gradient_edge(leaf).node.get());
  seen.insert(nullptr);
  std::vector<const autograd::Node*> pending;
  for (const Tensor& tensor : tensors)
    pending.push_back(autograd::gradient_edge(tensor).node.get());
  while (!pending.empty()) {
    const autograd::Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (is_accumulator(*node)) {
      // No one can ask for the gradient of a leaf that has died, or that no longer requires one.
      const Tensor leaf = accumulated_leaf(*node);
      if (leaf.defined() && leaf.requires_grad()) return true;
    }
    for (const autograd::Edge& edge : node->edges) pending.push_back(edge.node.get());
  }
  return false;
}

void install(PyObject* module) {
  using Self = const Tensor&;
  add_functions(
      module,
      {
          function("open_batch", "",
                   [](int64_t size, std::string_view randomness) {
                     return open_batch(size, parse_randomness(randomness));
                   }),
          function("close_batch", "", [] { close_batch(); }),
          // For each vmap that the thread is inside, outermost first: (level, size, randomness).
          function("open_batches", "",
                   [] {
                     constexpr std::string_view kWords[] = {"error", "different", "same"};
                     Object list = new_list();
                     for (const OpenBatch& batch : open_batches()) {
                       const Object entry = tuple_of(batch.level, batch.size,
                                                     kWords[static_cast<int>(batch.randomness)]);
                       append(list, entry);
                     }
                     return list;
                   }),
          function("is_batched_at", "",
                   [](Self tensor, int64_t level) { return is_batched_at(tensor, level); }),
          function("is_batched", "", [](Self tensor) { return is_batched(tensor); }),
          function("batching_fallback_count", "", [] { return ops::batching_fallback_count(); }),
          function("enter_dual_level", "", [] { return autograd::enter_dual_level(); }),
          function("exit_dual_level", "", [] { autograd::exit_dual_level(); }),
          function("visible_dual_levels", "", [] { return autograd::visible_dual_levels(); }),
          function("limit_dual_levels", "",
                   [](int64_t count) { return autograd::limit_dual_levels(count); }),
          function("make_dual", "",
                   [](Self primal, Self tangent, int64_t level) {
                     return autograd::make_dual(primal, tangent, level);
                   }),
          function("tangent_of", "",
                   [](Self tensor, int64_t level) { return autograd::tangent_of(tensor, level); }),
          function("primal_of", "",
                   [](Self tensor, int64_t level) { return autograd::primal_of(tensor, level); }),
          function("set_tangent", "",
                   [](Self tensor, const std::optional<Tensor>& tangent, int64_t level) {
                     autograd::set_tangent(tensor, tangent.value_or(Tensor()), level);
                   }),
          // The same memory, tangents and examples, but no history.
          function("without_history", "", [](Self tensor) { return tensor.detached(); }),
          function("reaches_other_leaves", "",
                   [](const Tensors& tensors, const Tensors& leaves) {
                     return reaches_other_leaves(tensors, leaves);
                   }),
      });
}

const Part kTransforms{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
