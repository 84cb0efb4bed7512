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

struct Factor {
  ir::Value tile;
  View view;  ///< Empty for a formula.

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
        a_(factor(dot.operands[0])),
        b_(factor(dot.operands[1])),
        rows_(result.axes[0].size),
        columns_(result.axes[1].size),
        depth_(kernel.type(a_.tile).shape[1]),
        product_{.result = result} {}

  void run() {
    const Indices extents = kernel_.extents(dot_.result());
    product_.rows = extents[0];
    product_.columns = extents[1];
    product_.depth = depth_;
    // One zero is not enough, since the other factor may hold an infinity or NaN.
    if (a_.is_zero_padded() && b_.is_zero_padded()) {
      product_.depth = max(a_.view.axes[1].valid.end, b_.view.axes[0].valid.end);
    }
    find_start(extents);

    const Indices a_extents{product_.rows, product_.depth};
    const Indices b_extents{product_.depth, product_.columns};
    const bool a_is_ready = a_.view && a_.view.element.dtype == sum_;
    if (prefers_inner_form()) {
      const bool direct = a_.is_contiguous(1) && (a_is_ready || (columns_ <= 4 && is_cheap(a_)));
      product_.a = direct ? in_place(a_, 1, a_extents) : packed(a_, 1, a_extents);
      product_.b = b_.is_contiguous(0) && is_cheap(b_) ? in_place(b_, 0, b_extents)
                                                       : packed(b_, 0, b_extents);
      return multiply_inner(code_, product_);
    }
    if (a_is_ready && a_.view.scratch) {
      product_.a = a_.view;
    } else {
      product_.a =
          a_is_ready && a_.is_contiguous(1) ? in_place(a_, 1, a_extents) : packed(a_, 1, a_extents);
    }
    const bool b_is_ready = b_.view.scratch && b_.view.element.dtype == sum_;
    product_.b = b_.is_contiguous(1) && (b_is_ready || is_rarely_read())
                     ? in_place(b_, 1, b_extents)
                     : panels(b_extents);
    multiply_outer(code_, product_);
  }

 private:
  /// Looks through a conversion that the dot can make itself.
  Factor factor(ir::Value tile) const {
    const ir::Instruction* definition = kernel_.plan[tile].definition;
    if (!kernel_.view(tile) && definition->opcode == ir::Opcode::Convert &&
        is_narrow_float(kernel_.type(definition->operands[0]).element)) {
      tile = definition->operands[0];
    }
    return {tile, kernel_.find_view(tile)};
  }

  bool is_cheap(const Factor& factor) const {
    return widens_cheaply(code_.target(), factor.view.element.dtype);
  }

  /// A shallow block stays in the cache whatever its stride, so it may be read more often.
  bool is_rarely_read() const {
    return is_cheap(b_) && (rows_ <= kFewRows || (rows_ <= 4 * kFewRows && depth_ <= 4 * kFewRows));
  }

  bool prefers_inner_form() const {
    const int64_t lanes = code_.target().vector_bytes / size_of(sum_);
    if (depth_ < lanes) return false;
    if (columns_ * 4 <= lanes) return true;
    // Summing lanes costs more with each row, and transposing `b` does not.
    return b_.is_contiguous(0) && !b_.is_contiguous(1) && rows_ <= 2 * kFewRows &&
           rows_ * lanes <= 2 * depth_;
  }

  void find_start(const Indices& extents) {
    const ir::Value start = dot_.operands[2];
    product_.fill = kernel_.find_splat(start);
    if (product_.fill) return;
    product_.start = kernel_.view(start).scratch ? kernel_.view(start)
                                                 : assign(kernel_, product_.result, start, extents);
  }

  /// The factor where it lies. If the part that is read needs padding, a copy that has it.
  View in_place(const Factor& factor, int64_t contiguous, const Indices& extents) {
    View view = factor.view;
    if (view.scratch) return view;
    Flag covers = true;
    for (const int64_t i : {0, 1}) {
      covers = covers & (view.axes[i].valid.begin <= 0) & (extents[i] <= view.axes[i].valid.end);
    }
    Index& stride = view.axes[1 - contiguous].stride;
    const auto copy = [&] {
      const View buffer =
          kernel_.roomy_buffer(view.element, kernel_.type(factor.tile).shape, contiguous);
      assign(kernel_, buffer, factor.tile, extents, true);
      return Values{buffer.pointer, buffer.axes[1 - contiguous].stride.value()};
    };
    const Values chosen =
        code_.choose(covers, [&] { return Values{view.pointer, stride.value()}; }, copy);
    view.pointer = chosen[0];
    stride = code_.index(chosen[1]);
    view.axes[contiguous].stride = 1;
    return view;
  }

  View packed(const Factor& factor, int64_t contiguous, const Indices& extents) {
    const View buffer = kernel_.roomy_buffer(sum_, kernel_.type(factor.tile).shape, contiguous);
    return assign(kernel_, buffer, factor.tile, extents);
  }

  /// Packs `b` so that a register block reads one stream of memory.
  View panels(const Indices& extents) {
    const int64_t width = RegisterBlock(code_.target(), sum_, rows_, columns_).width();
    const int64_t side = square_side(code_, sum_);
    if (width % side != 0 || width % code_.lanes_for(columns_) != 0) return packed(b_, 1, extents);
    const int64_t panel_stride = round_up(depth_, side) * width;
    const View buffer{
        .element = sum_,
        .pointer = kernel_.allocate(ceil_div(columns_, width) * panel_stride * size_of(sum_)),
        .axes = {{.size = depth_, .stride = width},
                 {.size = columns_, .stride = 1, .panel = width, .panel_stride = panel_stride}},
        .scratch = true,
        .roomy = true};
    return assign(kernel_, buffer, b_.tile, extents);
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
