// The dispatch layer of `vmap`. It lies below autograd, which therefore sees one example.

#include <algorithm>

#include "rushlight/base/interrupt.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/ops/batching/rules.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using BatchDimOp = Op<Tensor(const Tensor&, int64_t, int64_t)>;

extern const BatchDimOp kRemoveBatchDim;

const BatchDimOp kAddBatchDim{
    "_add_batch_dim(Tensor self, int level, int size) -> Tensor",
    {.kernel = [](const Tensor& self, int64_t level,
                  int64_t) { return hide_batch_dim(self, level); },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t level, int64_t size) {
           r.gradient(self, [=](const Tensor& grad) { return kRemoveBatchDim(grad, level, size); });
         },
     .forms = kHidden}};

const BatchDimOp kRemoveBatchDim{
    "_remove_batch_dim(Tensor self, int level, int size) -> Tensor",
    {.kernel =
         [](const Tensor& self, int64_t level, int64_t size) {
           // A storage of its own, so that the result does not take on the tangents of another
           // view.
           const Tensor shown = show_batch_dim(self, level, size);
           return Tensor::over(alias_of(shown.storage()), shown.dtype(), shown.sizes(),
                               shown.strides(), shown.offset());
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t level, int64_t size) {
           r.gradient(self,
                      [level, size, differs = is_batched_at(self, level)](const Tensor& grad) {
                        // What was only repeated gets the sum, which the engine takes.
                        return differs ? kAddBatchDim(grad, level, size) : grad;
                      });
         },
     .forms = kHidden}};

std::atomic<int64_t> fallback_count = 0;
/// While a random op is looped over, the levels at which that has been seen to.
thread_local size_t settled_batches = 0;

/// Runs the op on each example in turn.
Tensors loop_over_examples(const BatchedCall& call) {
  ++fallback_count;
  std::vector<std::vector<Tensor>> columns;
  InterruptWatch watch;
  for (int64_t example = 0; example < call.size; ++example) {
    watch.check();
    const MappedArguments own(call.arguments, [&](const Tensor& tensor, size_t) {
      return call.differs(tensor) ? select(call.shown(tensor), 0, example) : tensor;
    });
    const Tensors results = call.run(own.boxes);
    if (example > 0 && results.size() != columns.size()) {
      fail("vmap: {} gives a different number of results for different examples", call.op.name());
    }
    columns.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (example > 0 && results[i].defined() && results[i].sizes() != columns[i][0].sizes()) {
        fail("vmap: the shape of the result of {} differs between examples", call.op.name());
      }
      columns[i].push_back(results[i]);
    }
  }
  Tensors stacked;
  for (const std::vector<Tensor>& column : columns)
    stacked.push_back(column[0].defined() ? stack(column, 0) : Tensor());
  return stacked;
}

/// Makes sure that the target of an in-place op has room for each example's result.
void prepare_target(const Call& call, int64_t level, int64_t size) {
  const Tensor& target = call.arguments[0].tensor();
  if (is_batched_at(target, level)) return;
  // Derivatives and composed ops fill tensors of their own, which may simply grow.
  const TensorImpl& root = target.impl()->base ? *target.impl()->base : *target.impl();
  if (root.wrapper != nullptr || target.impl()->wrapper != nullptr) {
    fail(
        "vmap: {}_ cannot write a result that differs between examples to a tensor that they "
        "share. Use the form that returns a new tensor",
        call.op.name());
  }
  split_among_examples(target.storage(), level, size);
}

Results run_batched(const Call& call, int64_t level, int64_t size, bool loops) {
  if (call.op.schema().returns == Schema::Returns::Number) {
    fail("vmap: {} returns a Python value, which would differ between examples", call.op.name());
  }
  if (call.in_place) {
    for (const Box& argument : call.arguments) {
      for (const Tensor& tensor : argument.tensors()) {
        for (const BatchDim& dim : tensor.defined() ? SmallVector<BatchDim, 2>(batch_dims(tensor))
                                                    : SmallVector<BatchDim, 2>()) {
          prepare_target(call, dim.level, dim.size);
        }
      }
    }
    prepare_target(call, level, size);
    call.arguments[0].tensor().begin_write(call.op.name());
  }
  const BatchedCall batched{call.op, call.arguments, call.in_place, level, size};
  std::optional<Tensors> results = loops ? std::nullopt : apply_batching_rule(batched);
  if (!results) results = loop_over_examples(batched);
  for (Tensor& result : *results) {
    if (result.defined()) result = hide_batch_dim(result, level);
  }
  return *std::move(results);
}

const BatchDim* any_batch_dim(const Call& call, int64_t level = 0) {
  for (const Box& argument : call.arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (!tensor.defined()) continue;
      for (const BatchDim& dim : batch_dims(tensor)) {
        if (level == 0 || dim.level == level) return &dim;
      }
    }
  }
  return nullptr;
}

bool is_random(const Operator& op) {
  const std::vector<Parameter>& parameters = op.schema().parameters;
  return std::any_of(parameters.begin(), parameters.end(),
                     [](const Parameter& each) { return each.type == ParameterType::Generator; });
}

/// The first `vmap` whose examples each need a draw of their own; null if there is none.
const OpenBatch* batch_to_draw_for(const Call& call) {
  for (const OpenBatch& batch : open_batches().drop_front(settled_batches)) {
    if (batch.randomness == Randomness::Different) return &batch;
    if (batch.randomness == Randomness::Error) {
      fail(
          "vmap: {} is random; say whether examples get 'same' or 'different' numbers with vmap's "
          "randomness argument",
          call.op.name());
    }
    if (any_batch_dim(call, batch.level) != nullptr) {
      fail<NotImplementedError>("vmap: {} on a batched tensor with randomness='same'",
                                call.op.name());
    }
  }
  return nullptr;
}

Results batch_layer(const Call& call) {
  if (call.op.schema().is_view || &call.op == &kAddBatchDim || &call.op == &kRemoveBatchDim ||
      call.op.differentiation() == Differentiation::Composed) {
    return call.proceed();
  }
  const Suppressing below(bit(Layer::Profiler) | bit(Layer::Autocast) | bit(Layer::Forward) |
                          bit(Layer::Autograd));
  if (is_random(call.op)) {
    if (const OpenBatch* batch = batch_to_draw_for(call)) {
      const ScopedValue<size_t> settled(settled_batches, batch - open_batches().data() + 1);
      return run_batched(call, batch->level, batch->size, true);
    }
  }
  const BatchDim* dim = any_batch_dim(call);
  return dim != nullptr ? run_batched(call, dim->level, dim->size, false) : call.proceed();
}

const LayerHandler kBatchLayer{Layer::Batch, batch_layer};

}  // namespace

Tensors BatchedCall::run(List<Box> others) const {
  if (!in_place) return op.call(others).tensors;
  op.call_in_place(others);
  return {};
}

int64_t batching_fallback_count() { return fallback_count; }

}  // namespace rushlight::ops
