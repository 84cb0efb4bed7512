#include "rushlight/autograd/engine.h"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "rushlight/autograd/forward.h"
#include "rushlight/autograd/history.h"
#include "rushlight/autograd/streams.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/tensor/batch.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/profiler.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::autograd {
namespace {

bool broadcasts_to(IntList small, IntList large) {
  if (small.size() > large.size()) return false;
  large = large.last(small.size());
  for (size_t i = 0; i < small.size(); ++i) {
    if (small[i] != 1 && small[i] != large[i]) return false;
  }
  return true;
}

/// A tensor that a finished `vmap` shared among its examples gets the sum of their gradients. While
/// the `vmap` is still running, each example keeps its own.
Tensor summed_over_finished_batches(Tensor gradient, const Output& output) {
  const Tensor batched = gradient;
  for (const BatchDim& dim : batch_dims(batched)) {
    const std::vector<int64_t>& own = output.batch_levels;
    if (find_open_batch(dim.level) == nullptr &&
        std::find(own.begin(), own.end(), dim.level) == own.end()) {
      gradient = handles::sum_to_size(handles::remove_batch_dim(gradient, dim.level, dim.size),
                                      batched.sizes());
    }
  }
  return gradient;
}

/// Fused backward kernels are chosen when grad mode is off, and know nothing of transforms.
Tensors apply_node(Node& node, const Gradients& gradients, TensorList incoming) {
  const Box arguments(incoming);
  const RunningOp running({}, {&arguments, 1});
  bool transformed = is_forward_mode_active();
  for (const Output& output : node.outputs) transformed |= !output.batch_levels.empty();
  for (const Tensor& gradient : incoming) transformed |= gradient.defined() && is_batched(gradient);
  if (!transformed || is_grad_enabled()) return node.apply(gradients);
  const GradMode composing(true);
  Tensors outgoing = node.apply(gradients);
  for (Tensor& gradient : outgoing) {
    if (gradient.defined()) gradient = gradient.detached();
  }
  return outgoing;
}

/// `apply_node`, as the profiler and the watcher see it.
Tensors apply_observed(Node& node, const Gradients& gradients, TensorList incoming) {
  std::optional<ProfiledRange> range;
  if (is_profiling()) range.emplace(node.name());
  Watcher* watching = watcher().load(std::memory_order_relaxed);
  if (watching == nullptr) return apply_node(node, gradients, incoming);
  try {
    Tensors outgoing = apply_node(node, gradients, incoming);
    watching->applied(node, outgoing);
    return outgoing;
  } catch (const std::exception&) {
    watching->failed(node);
    throw;
  }
}

/// Gives `gradient` the shape, dtype and device of the result that it belongs to.
Tensor conform(Tensor gradient, const Output& output, const Node& source, size_t index) {
  if (is_batched(gradient)) gradient = summed_over_finished_batches(std::move(gradient), output);
  if (gradient.sizes() != output.sizes.list()) {
    if (!broadcasts_to(output.sizes, gradient.sizes())) {
      fail(
          "Function {} returned an invalid gradient at index {}: got {} but expected a shape "
          "compatible with {}",
          source.name(), index, gradient.sizes(), output.sizes);
    }
    // A copy, since another thread may give a leaf new data meanwhile.
    gradient = handles::sum_to_size(gradient, Shape(output.sizes));
  }
  if (gradient.dtype() == output.dtype && gradient.device() == output.device) return gradient;
  return handles::to(gradient, output.device, output.dtype);
}

Tensor checked_seed(const Tensor& root, const Tensor& seed, size_t index) {
  if (!root.requires_grad()) {
    fail("element {} of tensors does not require grad and does not have a grad_fn", index);
  }
  if (seed.defined()) {
    if (seed.sizes() != root.sizes()) {
      fail("Mismatch in shape: gradient {} has shape {}, but its output has shape {}", index,
           seed.sizes(), root.sizes());
    }
    if (is_complex(seed.dtype()) != is_complex(root.dtype())) {
      fail("gradient {} is {} and its output is {}, but both or neither must be complex", index,
           seed.dtype(), root.dtype());
    }
    return handles::to(seed, root.device(), root.dtype());
  }
  if (root.numel() != 1) {
    fail("grad can be implicitly created only for scalar outputs, but got shape {}", root.sizes());
  }
  if (is_complex(root.dtype())) {
    fail("grad can be implicitly created only for real scalar outputs, but got {}", root.dtype());
  }
  Tensor one = Tensor::empty(root.sizes(), root.dtype(), root.device());
  handles::fill_(one, 1);
  return one;
}

/// Takes the hooks by value, since one may add or remove others.
void run_hooks(const Hooks hooks, Tensors& gradients,
               TensorList incoming = {}) {  // NOLINT(*-value-param)
  if (hooks.empty()) return;
  for (Tensor& gradient : gradients) gradient = written_out(gradient);
  for (const Ref<Hook>& hook : hooks) hook->run(gradients, incoming);
}

class Pass {
 public:
  explicit Pass(const BackwardOptions& options) : options_(options) {}

  Tensors run(List<Edge> roots, Tensors seeds) {
    mark_inputs();
    for (const Edge& root : roots) discover(root.node.get());
    for (size_t i = 0; i < roots.size(); ++i) ++task(roots[i]).pending;
    for (size_t i = 0; i < roots.size(); ++i) deliver(roots[i], std::move(seeds[i]));
    while (!ready_.empty()) {
      Node* node = ready_.top();
      ready_.pop();
      execute(*node, tasks_[node]);
      if (options_.poll != nullptr) options_.poll();
    }
    for (const Tensor& gradient : captured_) streams_.hand_back(gradient);
    return options_.accumulate ? Tensors() : std::move(captured_);
  }

  bool reaches(const Node& node) const {
    const auto found = tasks_.find(&node);
    return found != tasks_.end() && found->second.discovered && found->second.wanted();
  }

 private:
  struct Capture {
    uint32_t output;
    size_t input;
  };

  struct Task {
    Tensors gradients;
    SmallVector<Capture, 1> captures;
    uint32_t pending = 0;  ///< Edges that have yet to deliver.
    bool discovered = false;
    bool applies = false;  ///< Whether anything past this node is wanted.

    bool wanted() const { return applies || !captures.empty(); }
  };

  struct RunsLater {
    bool operator()(const Node* a, const Node* b) const { return a->sequence < b->sequence; }
  };

  Task& task(const Edge& edge) { return tasks_[edge.node.get()]; }

  std::optional<runtime::UsingStream> enter_stream(const Node& node) {
    runtime::Stream* stream = streams_.stream_of(node);
    if (stream == nullptr) return std::nullopt;
    return std::optional<runtime::UsingStream>(std::in_place, *stream);
  }

  void mark_inputs() {
    captured_.resize(options_.inputs.size());
    for (size_t i = 0; i < options_.inputs.size(); ++i) {
      const Edge edge = gradient_edge(options_.inputs[i]);
      if (!edge.node) fail("One of the differentiated Tensors (input {}) does not require grad", i);
      if (options_.accumulate) retain_grad(options_.inputs[i]);
      task(edge).captures.push_back({edge.index, i});
    }
  }

  /// Counts each node's incoming edges, and finds the nodes that lead to an input.
  void discover(Node* root) {
    struct Frame {
      Node* node;
      Task* task;
      size_t next_edge;
    };
    std::vector<Frame> stack;
    const auto enter = [&](Node* node, Task& entered) {
      if (std::exchange(entered.discovered, true)) return;
      entered.applies = options_.inputs.empty();
      stack.push_back({node, &entered, 0});
    };
    enter(root, tasks_[root]);
    while (!stack.empty()) {
      const Frame frame = stack.back();
      if (frame.next_edge == frame.node->edges.size()) {
        stack.pop_back();
        if (!stack.empty()) stack.back().task->applies |= frame.task->wanted();
        continue;
      }
      const Edge& edge = frame.node->edges[stack.back().next_edge++];
      if (!edge.node) continue;
      Task& next = task(edge);
      ++next.pending;
      frame.task->applies |= next.discovered && next.wanted();
      enter(edge.node.get(), next);
    }
  }

  void deliver(const Edge& edge, Tensor gradient) {
    Task& target = task(edge);
    if (!target.wanted()) return;
    target.gradients.resize(edge.node->outputs.size());
    streams_.hand_over(gradient, *edge.node);
    Tensor& sum = target.gradients[edge.index];
    if (!sum.defined()) {
      sum = std::move(gradient);
    } else if (gradient.defined()) {
      const auto on_its_stream = enter_stream(*edge.node);
      if (!options_.create_graph && sum.is_sole_owner() && sum.is_dense() &&
          gradient.layers() == 0) {
        handles::add_(sum, gradient);
      } else {
        sum = handles::add(sum, gradient);
      }
    }
    if (--target.pending == 0) ready_.push(edge.node.get());
  }

  /// Shows the gradient of one result to its hooks, and to whoever collects it.
  void observe(Node& node, const Task& own, uint32_t index, Tensor& gradient) {
    if (!node.outputs[index].hooks.empty()) {
      Tensors seen{gradient};
      run_hooks(node.outputs[index].hooks, seen);
      gradient = seen[0];
    }
    for (const Capture& capture : own.captures) {
      if (capture.output != index || options_.accumulate) continue;
      captured_[capture.input] = written_out(gradient);
    }
    if (!is_accumulator(node)) collect(node.outputs[index], gradient);
  }

  void collect(const Output& output, Tensor gradient) const {
    const Tensor receiver(Ref<TensorImpl>::share(output.receiver));
    if (options_.accumulate && gradient.defined() && receiver.defined() &&
        receiver.requires_grad()) {
      accumulate_grad(receiver, std::move(gradient));
    }
  }

  void execute(Node& node, Task& own) {
    const auto on_its_stream = enter_stream(node);
    Tensors incoming = std::move(own.gradients);
    bool any = false;
    for (uint32_t i = 0; i < incoming.size(); ++i) {
      if (incoming[i].defined()) observe(node, own, i, incoming[i]);
      any |= incoming[i].defined();
    }
    if (is_accumulator(node) && options_.accumulate) {
      run_hooks(node.pre_hooks, incoming);
      collect(node.outputs[0], node.post_hooks.empty() ? std::move(incoming[0]) : incoming[0]);
      Tensors outgoing;
      run_hooks(node.post_hooks, outgoing, incoming);
    }
    if (!own.applies || is_accumulator(node)) return;

    SmallVector<bool, 8> wanted;
    for (const Edge& edge : node.edges) wanted.push_back(edge.node && task(edge).wanted());
    run_hooks(node.pre_hooks, incoming);
    Tensors outgoing =
        any ? apply_observed(node, {node, incoming, wanted}, incoming) : Tensors(node.edges.size());
    if (!options_.retain_graph) node.release_saved();
    for (size_t i = 0; i < outgoing.size(); ++i) {
      const Edge& edge = node.edges[i];
      if (!wanted[i] || !outgoing[i].defined()) continue;
      outgoing[i] = conform(std::move(outgoing[i]), edge.node->outputs[edge.index], node, i);
    }
    run_hooks(node.post_hooks, outgoing, incoming);
    incoming.clear();  // So that a gradient that was passed straight on has one owner.
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (wanted[i]) deliver(node.edges[i], std::move(outgoing[i]));
    }
  }

  const BackwardOptions& options_;
  PassStreams streams_;
  std::unordered_map<const Node*, Task> tasks_;
  std::priority_queue<Node*, std::vector<Node*>, RunsLater> ready_;
  Tensors captured_;
};

thread_local const Pass* current_pass = nullptr;

}  // namespace

Tensors backward(TensorList roots, TensorList seeds, const BackwardOptions& options) {
  if (roots.size() != seeds.size()) {
    fail("got {} tensors and {} gradients", roots.size(), seeds.size());
  }
  const GradMode mode(options.create_graph);
  std::vector<Edge> edges;  // These keep the graph alive.
  Tensors checked;
  for (size_t i = 0; i < roots.size(); ++i) {
    checked.push_back(checked_seed(roots[i], seeds[i], i));
    edges.push_back(gradient_edge(roots[i]));
  }
  Pass pass(options);
  const ScopedValue<const Pass*> innermost(current_pass, &pass);
  return pass.run(edges, std::move(checked));
}

Tensor written_out(const Tensor& gradient) {
  for (int64_t dim = 0; gradient.defined() && dim < gradient.dim(); ++dim) {
    if (gradient.stride(dim) == 0 && gradient.size(dim) > 1) return handles::clone(gradient);
  }
  return gradient;
}

void fail_second_pass(const Node& node) {
  fail(
      "Trying to backward through the graph a second time, but {} has freed its saved tensors. "
      "Pass retain_graph=True to the earlier call.",
      node.name());
}

bool will_execute(const Node& node) {
  return current_pass != nullptr && current_pass->reaches(node);
}

}  // namespace rushlight::autograd
