// Chooses the form of a dot, and whether each factor is read where it is or packed first.

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/micro_kernel.h"
#include "rushlight/compiler/cpu/transpose.h"

namespace rushlight::compiler::cpu {
namespace {

/// With no more rows than this, `b` is read too few times for packing it to pay.
constexpr int64_t kFewRows = 16;
/// A block of no more depth than this stays in the cache whatever its stride.
constexpr int64_t kShallow = 64;
constexpr int64_t kPairLanes = 16;

struct Factor {
  ir::Value tile;
  View view;  ///< Empty for a formula.
  int64_t depth_axis = 0;
  Indices extents;

  bool is_contiguous(int64_t axis) const {
    return view && (view.axes[axis].stride.is(1) || view.axes[axis].size == 1);
  }
  bool is_zero_padded() const {
    return view.padding && view.padding == llvm::constant(view.element.dtype, 0);
  }
};

class DotLowering {
 public:
  DotLowering(Kernel& kernel, const ir::Instruction& dot, const View& result)
      : kernel_(kernel),
        code_(kernel.code),
        dot_(dot),
        sum_(result.element.dtype),
        a_(factor(dot.operands[0], 1)),
        b_(factor(dot.operands[1], 0)),
        rows_(result.axes[0].size),
        columns_(result.axes[1].size),
        depth_(kernel.type(a_.tile).shape[1]),
        product_{.result = result} {}

  void run() {
    const bool inner = prefers_inner_form();
    const bool pairs = can_use_pairs() && (inner || rows_ > kFewRows);
    find_extents(pairs);
    find_start();
    if (pairs) {
      product_.depth = half(product_.depth);
      product_.a = as_pairs(a_);
      product_.b = inner ? as_pairs(b_) : panels_of_pairs();
    } else if (inner) {
      const bool direct = a_.is_contiguous(1) && (is_ready(a_) || (columns_ <= 4 && is_cheap(a_)));
      product_.a = direct ? in_place(a_, 1) : packed(a_, 1, sum_);
      product_.b = b_.is_contiguous(0) && is_cheap(b_) ? in_place(b_, 0) : packed(b_, 0, sum_);
    } else {
      product_.a = broadcast_factor();
      product_.b = streams_b() ? in_place(b_, 1) : panels();
    }
    (inner ? multiply_inner : multiply_outer)(code_, product_);
  }

 private:
  /// Looks through a conversion that the dot can make itself.
  Factor factor(ir::Value tile, int64_t depth_axis) const {
    const ir::Instruction* definition = kernel_.plan[tile].definition;
    if (!kernel_.view(tile) && definition->opcode == ir::Opcode::Convert &&
        is_narrow_float(kernel_.type(definition->operands[0]).element)) {
      tile = definition->operands[0];
    }
    return {tile, kernel_.find_view(tile), depth_axis};
  }

  bool is_ready(const Factor& factor) const {
    return factor.view && factor.view.element.dtype == sum_;
  }

  bool is_cheap(const Factor& factor) const {
    return widens_cheaply(code_.target(), factor.view.element.dtype);
  }

  bool prefers_inner_form() const {
    const int64_t lanes = code_.target().vector_bytes / size_of(sum_);
    if (depth_ < lanes) return false;
    if (columns_ * 4 <= lanes) return true;
    // Summing lanes costs more with each row, and transposing `b` does not.
    return b_.is_contiguous(0) && !b_.is_contiguous(1) && rows_ <= 2 * kFewRows &&
           rows_ * lanes <= 2 * depth_;
  }

  bool can_use_pairs() const {
    return code_.target().level == Level::Avx512Bf16 &&
           kernel_.type(dot_.operands[0]).element == DType::BFloat16 &&
           depth_ % (2 * kPairLanes) == 0 && columns_ % kPairLanes == 0;
  }

  bool streams_b() const {
    if (!b_.is_contiguous(1) || !is_cheap(b_)) return false;
    return (b_.view.scratch && is_ready(b_)) || rows_ <= kFewRows ||
           (rows_ <= 4 * kFewRows && depth_ <= kShallow);
  }

  Index half(const Index& even) {
    if (const auto known = even.known()) return *known / 2;
    return code_.index(code_.binary("ashr", even.value(), llvm::int64(1)));
  }

  void find_extents(bool pairs) {
    const Indices extents = kernel_.extents(dot_.result());
    product_.rows = extents[0];
    product_.columns = extents[1];
    product_.depth = depth_;
    // One zero is not enough, since the other factor may hold an infinity or NaN.
    if (a_.is_zero_padded() && b_.is_zero_padded()) {
      product_.depth =
          ceil_to(max(a_.view.axes[1].valid.end, b_.view.axes[0].valid.end), pairs ? 2 : 1);
    }
    a_.extents = {product_.rows, product_.depth};
    b_.extents = {product_.depth, product_.columns};
  }

  void find_start() {
    const ir::Value start = dot_.operands[2];
    product_.fill = kernel_.find_splat(start);
    if (product_.fill) return;
    product_.start = kernel_.view(start);
    if (!product_.start.scratch) {
      product_.start = assign(kernel_, product_.result, start, {product_.rows, product_.columns});
    }
  }

  /// `a` for the outer form, which reads it one element at a time.
  View broadcast_factor() {
    if (!is_ready(a_)) return packed(a_, 1, sum_);
    if (a_.view.scratch) return a_.view;
    if (a_.is_contiguous(1)) return in_place(a_, 1);
    return a_.is_contiguous(0) && depth_ <= kShallow ? in_place(a_, 0) : packed(a_, 1, sum_);
  }

  /// The factor where it lies. If the part that is read needs padding, or `usable` is false, a
  /// copy.
  View in_place(const Factor& factor, int64_t contiguous, Flag usable = true) {
    View view = factor.view;
    for (const int64_t i : {0, 1}) {
      Interval& valid = view.axes[i].valid;
      if (!view.scratch) usable = usable & (valid.begin <= 0) & (factor.extents[i] <= valid.end);
      valid = {0, factor.extents[i]};
    }
    Index& stride = view.axes[1 - contiguous].stride;
    const auto copy = [&] {
      const View buffer = packed(factor, contiguous, view.element.dtype, Manner::Rare);
      return Values{buffer.pointer, buffer.axes[1 - contiguous].stride.value()};
    };
    const Values chosen =
        code_.choose(usable, [&] { return Values{view.pointer, stride.value()}; }, copy);
    view.pointer = chosen[0];
    stride = code_.index(chosen[1]);
    view.axes[contiguous].stride = 1;
    return view;
  }

  View packed(const Factor& factor, int64_t contiguous, DType dtype,
              Manner manner = Manner::Plain) {
    const View buffer = kernel_.roomy_buffer(dtype, kernel_.type(factor.tile).shape, contiguous);
    return assign(kernel_, buffer, factor.tile, factor.extents, manner);
  }

  /// Room for `b`, laid out so that a register block reads one stream of memory.
  View panel_buffer(DType dtype, int64_t depth) {
    const int64_t width = RegisterBlock(code_.target(), sum_, rows_, columns_).width();
    const int64_t side = square_side(code_, dtype);
    if (width % side != 0 || width % code_.lanes_for(columns_) != 0) {
      return kernel_.roomy_buffer(dtype, {depth, columns_}, 1);
    }
    const int64_t panel_stride = round_up(depth, side) * width;
    return {.element = dtype,
            .pointer = kernel_.allocate(ceil_div(columns_, width) * panel_stride * size_of(dtype)),
            .axes = {{.size = depth, .stride = width},
                     {.size = columns_, .stride = 1, .panel = width, .panel_stride = panel_stride}},
            .scratch = true,
            .roomy = true};
  }

  View panels() { return assign(kernel_, panel_buffer(sum_, depth_), b_.tile, b_.extents); }

  /// The factor as pairs, contiguous along the depth.
  View as_pairs(const Factor& factor) {
    const int64_t along = factor.depth_axis;
    View view;
    if (factor.is_contiguous(along)) {
      const Index& stride = factor.view.axes[1 - along].stride;
      view = in_place(factor, along, stride <= half(stride) * 2);
    } else {
      view = packed(factor, along, DType::BFloat16);
    }
    view.element = kBFloat16Pair;
    view.padding = {};
    view.axes[along] = {.size = depth_ / 2, .stride = 1, .valid = {0, product_.depth}};
    view.axes[1 - along].stride = half(view.axes[1 - along].stride);
    return view;
  }

  View panels_of_pairs() {
    const View buffer = panel_buffer(kBFloat16Pair, depth_ / 2);
    if (b_.is_contiguous(0)) {
      transpose(code_, buffer, as_pairs(b_), {product_.depth, product_.columns});
      return buffer;
    }
    const View rows = b_.is_contiguous(1) ? b_.view : packed(b_, 1, DType::BFloat16);
    code_.loop({0, product_.depth}, 1, [&](const Index& pair) {
      const Line low(code_, rows, {pair * 2, 0}, 1);
      const Line high(code_, rows, {pair * 2 + 1, 0}, 1);
      code_.loop({0, product_.columns}, kPairLanes, [&](const Index& column) {
        const auto read = [&](const Line& line) {
          return code_.cast("zext", line.read(code_, column, kPairLanes, true),
                            {"i32", kPairLanes});
        };
        const Value upper = code_.binary("shl", read(high), llvm::integer({"i32", kPairLanes}, 16));
        const Value both = code_.binary("or", read(low), upper);
        code_.write(kBFloat16Pair, both, buffer.address(code_, {pair, column}));
      });
    });
    return buffer;
  }

  Kernel& kernel_;
  Code& code_;
  const ir::Instruction& dot_;
  DType sum_;
  Factor a_;
  Factor b_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  Product product_;
};

}  // namespace

void lower_dot(Kernel& kernel, const ir::Instruction& dot, const View& result) {
  DotLowering(kernel, dot, result).run();
}

}  // namespace rushlight::compiler::cpu
