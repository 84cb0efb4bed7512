// Chooses the form of a dot, and whether each factor is read where it is or packed first.

#include <numeric>

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/matrix_unit.h"
#include "rushlight/compiler/cpu/sweep.h"
#include "rushlight/compiler/cpu/transpose.h"

namespace rushlight::compiler::cpu {
namespace {

/// With no more rows than this, `b` is read too few times for packing it to pay.
constexpr int64_t kFewRows = 16;
/// A block of no more depth than this stays in the cache whatever its stride.
constexpr int64_t kShallow = 64;
constexpr int64_t kShortRow = 256;
constexpr int64_t kSmallBlockBytes = 64 << 10;
/// With fewer rows, interleaving those of `b` costs more than multiplying groups saves.
constexpr int64_t kFewestGroupedRows = 4;
/// A multiple of the rows of every register block, and of the side of a transposed square.
constexpr int64_t kStripRows = 48;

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

  Flag run(const ir::Instruction* store) {
    const bool inner = prefers_inner_form();
    choose_grouping(inner);
    find_extents();
    const bool outer = !inner && !on_matrix_unit_;
    find_start(outer);
    for (const Factor* factor : {&a_, &b_}) {
      if (outer) find_upcoming(*factor);
    }
    Flag stored = outer && store != nullptr ? aim_at(*store) : false;
    if (product_.grouping != Grouping::None) {
      product_.depth = in_words(product_.depth);
      product_.a = as_groups(a_);
      product_.b = inner ? as_groups(b_) : panels_of_groups();
      if (product_.grouping == Grouping::MixedQuads) make_a_unsigned();
    } else if (inner) {
      const bool direct = a_.is_contiguous(1) && (is_ready(a_) || (columns_ <= 4 && is_cheap(a_)));
      product_.a = direct ? in_place(a_, 1) : packed(a_, 1, sum_);
      product_.b = b_.is_contiguous(0) && is_cheap(b_) ? in_place(b_, 0) : packed(b_, 0, sum_);
    } else {
      if (!takes_strips()) product_.a = broadcast_factor();
      product_.b = streams_b() ? in_place(b_, 1) : panels();
      if (takes_strips()) {
        multiply_strips();
        return stored;
      }
    }
    (outer ? multiply_outer : inner ? multiply_inner : multiply_on_matrix_unit)(code_, product_);
    return stored;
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
    if (depth_ < lanes()) return false;
    if (columns_ * 4 <= lanes()) return true;
    // Integers have no grouped inner form.
    if (!is_float(sum_) && rows_ >= kFewRows && code_.target().is_x86()) return false;
    // Summing lanes costs more with each row, and transposing `b` does not.
    return b_.is_contiguous(0) && !b_.is_contiguous(1) && rows_ <= 2 * kFewRows &&
           rows_ * lanes() <= 2 * depth_;
  }

  void choose_grouping(bool inner) {
    const Target& target = code_.target();
    const DType dtype = kernel_.type(dot_.operands[0]).element;
    if (!target.is_x86() || columns_ % lanes() != 0) return;
    const bool whole_squares = target.has(Level::Amx) && !inner && rows_ % kMatrixSide == 0 &&
                               depth_ * size_of(dtype) % (kMatrixSide * size_of(kWord)) == 0;
    if (dtype == DType::BFloat16 && target.has(Level::Avx512Bf16) && depth_ % (2 * lanes()) == 0 &&
        (inner || rows_ > kFewRows || whole_squares)) {
      product_.grouping = Grouping::BFloat16Pairs;
    } else if (dtype == DType::Int8 && !inner && depth_ % 4 == 0 && rows_ >= kFewestGroupedRows) {
      product_.grouping = whole_squares                   ? Grouping::Int8Quads
                          : target.has(Level::Avx512Vnni) ? Grouping::MixedQuads
                                                          : Grouping::Int16Pairs;
    } else {
      return;
    }
    member_ = product_.grouping == Grouping::Int16Pairs ? DType::Int16 : dtype;
    on_matrix_unit_ = whole_squares;
  }

  int64_t lanes() const { return code_.target().vector_bytes / size_of(sum_); }
  /// How many neighbours along the depth are multiplied as one.
  int64_t group() const {
    return product_.grouping == Grouping::None ? 1 : size_of(kWord) / size_of(member_);
  }

  bool streams_b() const {
    if (!b_.is_contiguous(1) || !is_cheap(b_)) return false;
    if ((b_.view.scratch && is_ready(b_)) || rows_ <= kFewRows) return true;
    if (rows_ > 4 * kFewRows || depth_ > kShallow) return false;
    // Short rows that lie a power of two apart would evict each other from the nearest cache.
    const std::optional<int64_t> stride = b_.view.axes[0].stride.known();
    return columns_ > kShortRow || (is_ready(b_) && stride && *stride * size_of(sum_) % 1024 != 0);
  }

  /// Rounds down, also for a negative stride.
  Index in_words(const Index& count) {
    const int64_t shift = group() / 2;
    if (const auto known = count.known()) return *known >> shift;
    return code_.index(code_.binary("ashr", count.value(), llvm::int64(shift)));
  }

  void find_extents() {
    const Indices extents = kernel_.extents(dot_.result());
    product_.rows = extents[0];
    product_.columns = extents[1];
    product_.depth = depth_;
    // One zero is not enough, since the other factor may hold an infinity or NaN.
    if (a_.is_zero_padded() && b_.is_zero_padded()) {
      product_.depth = ceil_to(max(a_.view.axes[1].valid.end, b_.view.axes[0].valid.end),
                               group() * (on_matrix_unit_ ? kMatrixSide : 1));
    }
    a_.extents = {product_.rows, product_.depth};
    b_.extents = {product_.depth, product_.columns};
  }

  /// Small blocks end before the hardware's prefetcher has got going.
  void find_upcoming(const Factor& factor) {
    const ir::Type& type = kernel_.type(factor.tile);
    const int64_t bytes = size_of(type.element);
    const int64_t along = factor.view ? factor.view.contiguous_axis() : 1;
    if (rows_ < kFewRows || along < 0 || type.count() * bytes > kSmallBlockBytes ||
        type.shape[along] * bytes > kShortRow * size_of(kWord)) {
      return;
    }
    Upcoming next{type.shape[1 - along], factor.extents[1 - along], type.shape[along] * bytes};
    if (const View& view = factor.view) {
      if (!view.upcoming) return;
      next.start = [this, &view, along](const Index& row) {
        return code_.address(view.element, view.upcoming, row * view.axes[1 - along].stride);
      };
    } else {
      const ir::Instruction& load = *kernel_.plan[factor.tile].definition;
      const auto drift =
          load.opcode == ir::Opcode::Load ? kernel_.drift(load.operands[0]) : std::nullopt;
      if (!drift) return;
      next.start = [this, &load, &type, drift = *drift](const Index& row) {
        return code_.address(type, element_at(kernel_, load.operands[0], {row, 0}), drift);
      };
    }
    product_.upcoming.push_back(next);
  }

  /// Lets the result go straight to the block of `store`, if the factors turn out to lie elsewhere.
  Flag aim_at(const ir::Instruction& store) {
    const View block = kernel_.block(store);
    if (!block.axes[1].stride.is(1) || has_gathered_rows()) return false;
    Flag direct = product_.columns <= block.axes[0].stride;
    const Indices extents{product_.rows, product_.columns};
    for (const int64_t i : {0, 1}) {
      direct = direct & (block.axes[i].valid.begin <= 0) & (block.axes[i].valid.end == extents[i]);
    }
    for (const Factor* factor : {&a_, &b_}) {
      // Anything else is packed before the first sum is written.
      if (factor->view && !factor->view.scratch)
        direct = direct & are_apart(code_, factor->view, block);
    }
    if (const View& start = product_.start; start && !start.scratch) {
      const Flag same = (code_.address_of(start.pointer) == code_.address_of(block.pointer)) &
                        (start.axes[0].stride == block.axes[0].stride);
      direct = direct & (same | are_apart(code_, start, block));
    }
    if (direct.is(false)) return false;
    View& result = product_.result;
    result.pointer = code_.select(direct.value(), block.pointer, result.pointer);
    result.axes[0].stride = pick(direct, block.axes[0].stride, result.axes[0].stride);
    result.scratch = false;
    return direct;
  }

  void find_start(bool outer) {
    const ir::Value start = dot_.operands[2];
    product_.fill = kernel_.find_splat(start);
    if (product_.fill) return;
    product_.start = kernel_.view(start);
    if (product_.start.scratch) return;
    if (outer && product_.start && product_.start.axes[1].stride.is(1)) return start_in_place();
    product_.start = assign(kernel_, product_.result, start, {product_.rows, product_.columns});
  }

  /// Reads the first sums from their array. If the block has no rows, one of padding stands for
  /// all.
  void start_in_place() {
    const Factor block{dot_.operands[2], product_.start, 0, {product_.rows, product_.columns}};
    const auto copy = [&] {
      const Flag empty = block.view.axes[0].valid.end <= 0;
      const View buffer = kernel_.buffer(kernel_.type(block.tile));
      assign(kernel_, buffer, block.tile, {pick(empty, 1, product_.rows), product_.columns},
             Manner::Rare);
      return Values{buffer.pointer, pick(empty, 0, columns_).value()};
    };
    const Values chosen = code_.choose(
        is_all_there(block),
        [&] { return Values{block.view.pointer, block.view.axes[0].stride.value()}; }, copy);
    View& start = product_.start;
    start.pointer = chosen[0];
    start.axes = {{.size = rows_, .stride = code_.index(chosen[1]), .valid = {0, product_.rows}},
                  {.size = columns_, .stride = 1, .valid = {0, product_.columns}}};
  }

  /// Whether `a` must be packed, and a copy of all of it would push `b` out of the cache.
  bool takes_strips() const {
    if (!a_.view || a_.view.scratch || a_.view.contiguous_axis() < 0) return false;
    if (is_ready(a_) && (a_.is_contiguous(1) || depth_ <= 2 * kShallow)) return false;
    return rows_ >= 2 * kStripRows && rows_ * depth_ * size_of(sum_) > 2 * kSmallBlockBytes;
  }

  /// `from` has contiguous rows, and `to` is roomy.
  void widen_rows(const View& to, const View& from, const Index& rows) {
    code_.loop({0, rows}, 1, [&](const Index& row) {
      const Line line(code_, from, {row, 0}, 1);
      code_.loop({0, product_.depth}, lanes(), [&](const Index& k) {
        code_.prefetch(from.address(code_, {row + 2, k}));
        const Value vector = line.read(code_, k, lanes(), true);
        code_.write(sum_, convert(code_, vector, from.element.dtype, sum_),
                    to.address(code_, {row, k}));
      });
    });
  }

  /// Packs a few rows of `a` at a time, just before they are multiplied.
  void multiply_strips() {
    Product strip = product_;
    strip.a = kernel_.roomy_buffer(sum_, {kStripRows, depth_}, 1);
    strip.upcoming.clear();
    code_.loop({0, product_.rows}, kStripRows, [&](const Index& first) {
      const auto strip_of = [&](View view) {
        if (!view) return view;
        view.pointer = view.address(code_, {first, 0});
        Axis& axis = view.axes[0];
        const Interval valid{distance(first, axis.valid.begin, kStripRows),
                             distance(first, axis.valid.end, kStripRows)};
        axis = {.size = kStripRows, .stride = axis.stride, .valid = valid};
        return view;
      };
      strip.rows = min(product_.rows - first, kStripRows);
      strip.result = strip_of(product_.result);
      strip.start = strip_of(product_.start);
      if (a_.view.contiguous_axis() == 1) {
        widen_rows(strip.a, strip_of(a_.view), strip.rows);
      } else {
        transpose(code_, strip.a, strip_of(a_.view), {strip.rows, strip.depth});
      }
      multiply_outer(code_, strip);
    });
  }

  /// Whether `a` is loaded through pointers, and needs no conversion.
  bool has_gathered_rows() const {
    return !a_.view && kernel_.plan[a_.tile].definition->opcode == ir::Opcode::Load &&
           kernel_.type(a_.tile).element == sum_ && depth_ >= lanes();
  }

  /// `a` for the outer form, which reads it one element at a time.
  View broadcast_factor() {
    if (has_gathered_rows()) {
      const View spare = kernel_.roomy_buffer(sum_, {rows_, depth_}, 1);
      product_.a_rows = locate_rows(kernel_, spare, a_.tile, product_.rows);
      return spare;
    }
    if (!is_ready(a_)) {
      const bool by_columns = !a_.is_contiguous(1) && a_.is_contiguous(0) && depth_ <= kShallow;
      return packed(a_, by_columns ? 0 : 1, sum_);
    }
    if (a_.view.scratch) return a_.view;
    if (a_.is_contiguous(1)) return in_place(a_, 1);
    if (!a_.is_contiguous(0)) return packed(a_, 1, sum_);
    return depth_ <= 2 * kShallow ? in_place(a_, 0) : transposed_unless_shallow();
  }

  /// Each step of the depth reads another line of such an `a`, and only so many stay in the cache.
  View transposed_unless_shallow() {
    const auto layout = [](const View& view) {
      return Values{view.pointer, view.axes[0].stride.value(), view.axes[1].stride.value()};
    };
    const Values chosen = code_.choose(
        is_all_there(a_) & (product_.depth <= 2 * kShallow), [&] { return layout(a_.view); },
        [&] { return layout(packed(a_, 1, sum_)); });
    return {.element = sum_,
            .pointer = chosen[0],
            .axes = {{.size = rows_, .stride = code_.index(chosen[1])},
                     {.size = depth_, .stride = code_.index(chosen[2])}}};
  }

  /// Whether the part of the factor that is read needs no padding.
  static Flag is_all_there(const Factor& factor) {
    Flag whole = true;
    for (size_t i = 0; i < 2 && !factor.view.scratch; ++i) {
      const Interval& valid = factor.view.axes[i].valid;
      whole = whole & (valid.begin <= 0) & (factor.extents[i] <= valid.end);
    }
    return whole;
  }

  /// The factor where it lies. If the part that is read needs padding, or `usable` is false, a
  /// copy.
  View in_place(const Factor& factor, int64_t contiguous, Flag usable = true) {
    View view = factor.view;
    usable = usable & is_all_there(factor);
    for (const int64_t i : {0, 1}) view.axes[i].valid = {0, factor.extents[i]};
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

  /// The factor as groups, contiguous along the depth.
  View as_groups(const Factor& factor) {
    const int64_t along = factor.depth_axis;
    const bool changed = &factor == &a_ && product_.grouping == Grouping::MixedQuads;
    View view;
    if (factor.is_contiguous(along) && factor.view.element.dtype == member_ && !changed) {
      const Axis& other = factor.view.axes[1 - along];
      Flag usable = other.stride <= in_words(other.stride) * group();
      if (on_matrix_unit_ && &factor == &a_) {
        usable = usable & (ceil_to(product_.rows, matrix_step(rows_)) <= other.valid.end);
      }
      view = in_place(factor, along, usable);
    } else {
      view = packed(factor, along, member_);
    }
    view.element = kWord;
    view.padding = {};
    view.axes[along] = {.size = depth_ / group(), .stride = 1, .valid = {0, product_.depth}};
    view.axes[1 - along].stride = in_words(view.axes[1 - along].stride);
    return view;
  }

  View panels_of_groups() {
    const View buffer = panel_buffer(kWord, depth_ / group());
    if (b_.is_contiguous(0)) {
      transpose(code_, buffer, as_groups(b_), {product_.depth, product_.columns});
      return buffer;
    }
    const View rows = b_.is_contiguous(1) ? b_.view : packed(b_, 1, member_);
    const Type words{"i32", lanes()};
    code_.loop({0, product_.depth}, 1, [&](const Index& word) {
      std::vector<Line> lines;
      for (int64_t i = 0; i < group(); ++i) {
        lines.emplace_back(code_, rows, Indices{word * group() + i, 0}, 1);
      }
      code_.loop({0, product_.columns}, lanes(), [&](const Index& column) {
        Value all = llvm::zero(words);
        for (int64_t i = 0; i < group(); ++i) {
          const Value member = convert(code_, lines[i].read(code_, column, lanes(), true),
                                       rows.element.dtype, member_);
          all = code_.binary("or", all,
                             code_.binary("shl", code_.cast("zext", member, words),
                                          llvm::integer(words, 8 * size_of(member_) * i)));
        }
        code_.write(kWord, all, buffer.address(code_, {word, column}));
      });
    });
    return buffer;
  }

  /// VNNI wants one factor unsigned. So 128 is added to the packed `a`, and 128 times the sum of
  /// each column of `b` is taken from the result.
  void make_a_unsigned() {
    constexpr auto kSigns = static_cast<int32_t>(0x80808080);
    const Value signs = llvm::integer({"i32", lanes()}, kSigns);
    const int64_t run = std::gcd(depth_ / group(), lanes());
    code_.loop({0, product_.rows}, 1, [&](const Index& row) {
      code_.loop({0, product_.depth}, run, [&](const Index& word) {
        const Value at = product_.a.address(code_, {row, word});
        const Value flip = llvm::integer({"i32", run}, kSigns);
        code_.write(kWord, code_.binary("xor", code_.read(kWord, at, run), flip), at);
      });
    });
    product_.excess = kernel_.allocate(columns_ * size_of(sum_));
    code_.loop({0, product_.columns}, lanes(), [&](const Index& column) {
      const Values total = code_.loop(
          {0, product_.depth}, 1, {llvm::zero(signs.type)},
          [&](const Index& word, const Values& sum) {
            const Value quads =
                code_.read(kWord, product_.b.address(code_, {word, column}), lanes());
            return Values{multiply_add(code_, product_.grouping, sum_, signs, quads, sum[0])};
          });
      code_.write(sum_, total[0], code_.address(sum_, product_.excess, column));
    });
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
  DType member_ = DType::Int8;  ///< The type of each element of a group.
  bool on_matrix_unit_ = false;
};

}  // namespace

Flag lower_dot(Kernel& kernel, const ir::Instruction& dot, const View& result,
               const ir::Instruction* store) {
  return DotLowering(kernel, dot, result).run(store);
}

}  // namespace rushlight::compiler::cpu
