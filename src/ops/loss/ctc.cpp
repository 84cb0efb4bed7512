// Connectionist temporal classification. The states of a sequence are its labels with a blank
// before, between and after them. At each time a path stays, moves on, or skips a blank between two
// labels that differ.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/differentiable.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/loss/reduction.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/pointwise/logical.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kStateBlock = 128;
constexpr double kImpossible = -ir::kInfinity;

/// The columns of the table that describes a batch.
enum Column : uint8_t { kInputLength, kTargetLength, kTargetStart, kColumns };

Tile log_sum(List<Tile> terms) {
  Tile peak = terms[0];
  for (const Tile& term : terms.drop_front()) peak = ir::maximum(peak, term);
  peak = ir::where(peak == kImpossible, 0, peak);
  Tile total = ir::zeros({}, peak.dtype());
  for (const Tile& term : terms) total = total + ir::exp(term - peak);
  return ir::log(total) + peak;
}

/// Fills `paths`, [directions, times, batch, states], with the log probability of reaching each
/// state from the start, and in direction 1 from the end. A program takes one sequence one way.
void sum_paths(const Array& log_probs, const Array& targets, const Array& table, const Array& paths,
               const Array& labels, const Array& losses, const Tile& blank) {
  const Tile sequence = ir::program_id(0);
  const Tile forwards = ir::program_id(1) == 0;
  const Tile ahead = ir::where(forwards, 1, -1).to(ir::i64);
  const auto described = [&](int column) { return ir::load(table.pointers({sequence, column})); };
  const Tile times = described(kInputLength);
  const Tile states = 2 * described(kTargetLength) + 1;
  const Tile target = targets.pointers({described(kTargetStart)});
  const Array own = paths[ir::program_id(1)].select(1, sequence).limited(1, states);
  const auto label_of = [&](const Tile& state) {
    const Tile is_label = (state % 2 == 1) & (state < states);
    return ir::where(is_label,
                     ir::load(target + state / 2 * targets.stride(0), is_label).to(ir::i64), blank);
  };

  for (const Tile step : ir::steps(times)) {
    const Tile time = ir::where(forwards, step, times - 1 - step);
    for (const Tile first : ir::steps(states, kStateBlock)) {
      const Tile state = first + ir::arange(kStateBlock);
      const Tile label = label_of(state);
      const Tile known = (label >= 0) & (label < log_probs.size(2));
      ir::check(known, IndexError, "ctc_loss: target {} is out of bounds for {} classes",
                {label, log_probs.size(2)});
      const auto before = [&](int64_t distance) {
        return own.load({time - ahead, first - distance * ahead}, {1, kStateBlock}, kImpossible)
            .reshape({kStateBlock});
      };
      const Tile skips = ir::where(label != label_of(state - 2 * ahead), before(2), kImpossible);
      const Tile opens = ir::where(forwards, state, states - 1 - state) < 2;
      const Tile arriving = ir::where(step == 0, ir::where(opens, 0, kImpossible),
                                      log_sum({before(0), before(1), skips}));
      own[time].store({first},
                      arriving + ir::load(log_probs.pointers({time, sequence, label}), known));
      ir::when(forwards & (step == 0),
               [&] { labels[sequence].store({first}, ir::where(known, label, 0)); });
    }
    ir::barrier();
  }

  const auto ending = [&](int64_t back) {
    return ir::load(own.pointers({times - 1, states - back}), (times > 0) & (states >= back),
                    kImpossible);
  };
  ir::store(losses.pointers({sequence}),
            ir::where((times == 0) & (states == 1), 0, -log_sum({ending(1), ending(2)})), forwards);
}

const Kernel kSumPaths{"ctc_loss", sum_paths};

Tensor describe_batch(const Tensor& log_probs, const Tensor& targets, IntList input_lengths,
                      IntList target_lengths) {
  const int64_t batch = log_probs.size(1);
  const bool padded = targets.dim() == 2;
  const auto refuse = [&] {
    fail(
        "ctc_loss: the input lengths {} and target lengths {} do not fit log_probs {} and targets "
        "{}",
        input_lengths, target_lengths, log_probs.sizes(), targets.sizes());
  };
  if (std::ssize(input_lengths) != batch || std::ssize(target_lengths) != batch ||
      (padded ? targets.size(0) != batch : targets.dim() != 1)) {
    refuse();
  }
  const Tensor table = Tensor::empty({batch, kColumns}, DType::Int64, kCPU);
  auto* row = reinterpret_cast<int64_t*>(table.data());
  int64_t start = 0;
  for (int64_t i = 0; i < batch; ++i, row += kColumns) {
    const int64_t room = padded ? targets.size(1) : targets.numel() - start;
    if (input_lengths[i] < 0 || input_lengths[i] > log_probs.size(0) || target_lengths[i] < 0 ||
        target_lengths[i] > room) {
      refuse();
    }
    row[kInputLength] = input_lengths[i];
    row[kTargetLength] = target_lengths[i];
    row[kTargetStart] = start;
    start += padded ? room : target_lengths[i];
  }
  if (start != targets.numel()) refuse();
  return to(table, log_probs.device());
}

/// Gives the losses, the paths, the label of each state, and the table.
Tensors run(const Tensor& log_probs, const Tensor& targets, IntList input_lengths,
            IntList target_lengths, int64_t blank, bool, bool both_ways) {
  if (log_probs.dim() != 3 || log_probs.numel() == 0 || blank < 0 || blank >= log_probs.size(2)) {
    fail(
        "ctc_loss: expected log_probs of [times, batch, classes] with a class for blank={}, but "
        "got {}",
        blank, log_probs.sizes());
  }
  if (!is_float(log_probs.dtype()) || is_narrow_float(log_probs.dtype()) ||
      !is_integer(targets.dtype())) {
    fail<NotImplementedError>("ctc_loss is not implemented for {} with targets of {}",
                              log_probs.dtype(), targets.dtype());
  }
  const Device device = log_probs.device();
  const Tensor table = describe_batch(log_probs, targets, input_lengths, target_lengths);
  const int64_t batch = log_probs.size(1);
  const int64_t states = 2 * *std::max_element(target_lengths.begin(), target_lengths.end()) + 1;
  const int64_t directions = both_ways ? 2 : 1;
  const Tensor paths =
      full({directions, log_probs.size(0), batch, states}, kImpossible, log_probs.options());
  const Tensor labels = zeros({batch, states}, {DType::Int64, device});
  const Tensor losses = Tensor::empty({batch}, log_probs.dtype(), device);
  kSumPaths.launch({batch, directions}, log_probs, to(reshape(targets, {targets.numel()}), device),
                   table, paths, labels, losses, blank);
  return {losses, paths, labels, table};
}

/// As in PyTorch, this is the gradient of the logits, which `log_softmax` passes back unchanged.
void derive(Recorder& r, const Tensor& log_probs, const Tensor&, IntList, IntList, int64_t,
            bool zero_infinity, bool both_ways) {
  r.constant_result(1);
  if (!both_ways) return;
  r.gradient(log_probs, [log_probs = r.save(log_probs), losses = r.save(r.result(0)),
                         paths = r.save(r.result(1)), labels = r.save(r.result(2)),
                         table = r.save(r.result(3)), zero_infinity](const Tensor& grad) {
    if (is_grad_enabled()) fail<NotImplementedError>("ctc_loss has no second derivative");
    const Tensor x = *log_probs;
    const Tensor loss = unsqueeze(*losses, 1);
    const Tensor both = sum(*paths, {0});
    const Tensor classes = expand(*labels, both.sizes());
    const Tensor visits = exp(both - gather(x, 2, classes) + loss);
    const Tensor gradient =
        (exp(x) - scatter_add(zeros(x.sizes(), x.options()), 2, classes, visits)) *
        unsqueeze(grad, 1);
    Tensor counts = lt(view(arange(x.size(0), {.device = x.device()}), {-1, 1, 1}),
                       narrow(*table, 1, kInputLength, 1));
    if (zero_infinity) counts = logical_and(counts, ne(loss, ir::kInfinity));
    return where(counts, gradient, 0);
  });
}

const Op<decltype(run)> kPaths{
    "_ctc_paths(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int "
    "blank, bool zero_infinity, bool both_ways) -> (Tensor, Tensor, Tensor, Tensor)",
    {.kernel = run, .derivative = derive, .forms = kHidden}};

Tensor with_lists(const Tensor& log_probs, const Tensor& targets, IntList input_lengths,
                  IntList target_lengths, int64_t blank, int64_t reduction, bool zero_infinity) {
  const bool single = log_probs.dim() == 2;
  const Tensors results =
      kPaths(single ? unsqueeze(log_probs, 1) : log_probs, targets, input_lengths, target_lengths,
             blank, zero_infinity, may_be_differentiated(log_probs));
  Tensor losses = results[0];
  if (zero_infinity) losses = where(eq(losses, ir::kInfinity), 0, losses);
  if (loss_reduction(reduction) == LossReduction::Mean)
    losses = losses / clamp_min(select(results[3], 1, kTargetLength), 1);
  return reduce_loss(single ? select(losses, 0, 0) : losses, reduction);
}

/// The lengths decide how much memory is needed, so they are read on the host.
Shape read_lengths(const Tensor& lengths) {
  if (!is_integer(lengths.dtype()))
    fail("ctc_loss: lengths must be integers, but got {}", lengths.dtype());
  const Tensor copied = to(lengths, kCPU, DType::Int64, false, true, MemoryFormat::Contiguous);
  return IntList(reinterpret_cast<const int64_t*>(copied.data()), copied.numel());
}

Tensor with_tensors(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                    const Tensor& target_lengths, int64_t blank, int64_t reduction,
                    bool zero_infinity) {
  return with_lists(log_probs, targets, read_lengths(input_lengths), read_lengths(target_lengths),
                    blank, reduction, zero_infinity);
}

const Op<decltype(with_tensors)> kWithTensors{
    "ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor "
    "target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
    {.composed = with_tensors, .forms = kFunction}};

const Op<decltype(with_lists)> kWithLists{
    "ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, "
    "int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
    {.composed = with_lists, .forms = kFunction}};

}  // namespace

}  // namespace rushlight::ops
