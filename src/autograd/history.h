#pragma once

// What autograd keeps on each tensor.

#include "rushlight/autograd/node.h"

namespace rushlight::autograd {

/// The node that made `tensor`; null for a leaf.
Ref<Node> grad_fn(const Tensor& tensor);
bool is_leaf(const Tensor& tensor);
/// Where the gradient of `tensor` goes: its `grad_fn`, a leaf's accumulator, or nowhere.
Edge gradient_edge(const Tensor& tensor);
/// The `grad_fn` or accumulator of `tensor`, if nothing else holds either of the two.
Node* solely_owned_node(const Tensor& tensor);
/// The leaf that `node` accumulates into, if it is an accumulator and the leaf is alive.
Tensor accumulated_leaf(const Node& node);
bool is_accumulator(const Node& node);

/// Makes `tensor` the result that `edge` leads to.
void set_history(const Tensor& tensor, Edge edge);
/// Raises if autograd cannot follow an in-place change to `target`.
void check_in_place(std::string_view op, const Tensor& target);
/// Notes that the elements of `target` now come from `edge`. A view passes this on to its base,
/// and so to the base's other views.
void rebase_history(const Tensor& target, Edge edge);
/// `alias` has the memory of `of`, but a history that does not follow from being its view. A write
/// to `alias` then enters the history of `of`. After one to `of`, a gradient for `alias` raises.
void note_alias(const Tensor& alias, const Tensor& of);
/// Makes `tensor` a leaf that does not require grad.
void drop_history(const Tensor& tensor);

void set_requires_grad(const Tensor& tensor, bool required);
Tensor grad(const Tensor& tensor);
/// Raises if `gradient` is defined and does not match `tensor`.
void set_grad(const Tensor& tensor, Tensor gradient);
/// Adds `gradient` to the `grad` of `tensor`.
void accumulate_grad(const Tensor& tensor, Tensor gradient);
void retain_grad(const Tensor& tensor);
bool retains_grad(const Tensor& tensor);

/// `hook` sees the gradient of `tensor` each time that it is computed.
void add_hook(const Tensor& tensor, Ref<Hook> hook);

}  // namespace rushlight::autograd
