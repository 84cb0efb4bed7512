#include "rushlight/serving/rope.h"

#include <algorithm>

namespace rushlight::serving {
namespace {

/// A program's blocks are [heads, tokens, columns]. Heads come first so that a GPU thread has the
/// same columns of several, and loads their angles and weights once.
struct Tiling {
  int16_t heads;
  int16_t tokens;
  int16_t pairs;
  int16_t rest;     ///< Holds the columns after the pairs, if they take part in a norm.
  int16_t columns;  ///< Of a plain copy.
  bool simt;
  bool interleaved;
  bool whole_vectors;  ///< Whether the number of pairs is a multiple of kVector.
  bool round_norm;
  bool shifted_weight;
  bool unused = false;
};

struct Treatment {
  bool rotated;
  bool normalized;
  bool cached;
};

/// The places of the kernel's arrays: those that all kinds share, and then those of each.
enum Shared : uint8_t { kCos, kSin, kPositions, kSlots, kShared };
enum Own : uint8_t { kInput, kOut, kWeight, kBias, kOwn };

constexpr int64_t kVector = 8;

/// Some tokens of one kind of head.
class Program {
 public:
  Program(List<Array> shared, List<Array> own, List<Tile> numbers, const Tile& first_token,
          Tiling tiling, Treatment treatment)
      : shared_(shared), own_(own), numbers_(numbers), tiling_(tiling), treatment_(treatment) {
    const Tile token =
        tiling.tokens == 1 ? first_token : first_token + ir::arange(tiling.tokens).unsqueeze(1);
    token_ = token.to(i64);
    live_ = token < own[kInput].size(0);
  }

  void run(const Tile& first_head) {
    const Tile heads = first_head + ir::arange(tiling_.heads);
    heads_ = tiling_.tokens == 1 ? heads.unsqueeze(1) : heads.unsqueeze(1).unsqueeze(2);
    if (treatment_.rotated) {
      rotate(treatment_.normalized);
    } else {
      copy_from(ir::zeros({}, i64));
    }
  }

 private:
  /// A block of columns, and which of them exist.
  struct Span {
    Span(const Tile& first, const Tile& count, int64_t block)
        : columns(first + ir::arange(block)), mask(ir::arange(block) < count.to(i32)) {}

    Tile columns;
    Tile mask;
  };

  DType real() const { return numbers_[0].dtype(); }
  Tile depth() const { return own_[kInput].size(2); }
  Tile present(const Span& span) const {
    return (heads_ < own_[kInput].size(1).to(i32)) & span.mask;
  }

  Tile load(const Span& span) const {
    return ir::load(own_[kInput].pointers({token_, heads_, span.columns}), present(span) & live_);
  }

  /// Where each token's heads start in `out`, and which tokens are stored.
  struct Target {
    Tile start;
    Tile stored;
  };

  /// Undefined unless the heads go to a cache. Each shape of block loads its own, since a GPU's
  /// threads would otherwise have to exchange them.
  Tile load_slots() const {
    if (!treatment_.cached) return {};
    return ir::load(shared_[kSlots].pointers({token_}), live_, -1);
  }

  /// This waits for the slots, so it should follow the other loads.
  Target find_target(const Tile& slots) const {
    const Array& out = own_[kOut];
    if (!slots.defined()) return {token_ * out.stride(0), live_};
    const Tile slot = slots.to(i64);
    const bool paged = out.rank() == 4;
    const Tile stored = checked_index(slot, paged ? out.size(0) * out.size(1) : out.size(0),
                                      slot != -1, "slot {} is not one of the cache's {}");
    if (!paged) return {slot * out.stride(0), stored};
    const Tile page = slot / out.size(1);
    return {page * out.stride(0) + (slot - page * out.size(1)) * out.stride(1), stored};
  }

  void store(const Target& target, const Span& span, const Tile& values) const {
    const Array& out = own_[kOut];
    ir::store(out.base + target.start + heads_ * out.stride(-2) + span.columns * out.stride(-1),
              values, present(span) & target.stored);
  }

  void copy_from(const Tile& start) const {
    for (const Tile first : ir::steps(start, depth(), tiling_.columns)) {
      const Tile at = tiling_.whole_vectors ? ir::multiple_of(first, kVector) : first;
      const Span span(at, depth() - at, tiling_.columns);
      const Tile values = load(span);
      store(find_target(load_slots()), span, values);
    }
  }

  void normalize(List<Span> spans, Tiles& blocks) const {
    Tile squares = ir::sum(ir::square(blocks[0]));
    for (size_t i = 1; i < blocks.size(); ++i) squares = squares + ir::sum(ir::square(blocks[i]));
    const Tile factor = ir::rsqrt(squares * (1 / depth().to(real())) + numbers_[0])
                            .unsqueeze(tiling_.tokens == 1 ? 1 : 2);
    for (size_t i = 0; i < blocks.size(); ++i) {
      const auto per_column = [&](Own place) {
        return ir::load(own_[place].pointers({spans[i].columns}), spans[i].mask).to(real());
      };
      Tile y = blocks[i] * factor;
      if (own_[kWeight].base.defined())
        y = y * (tiling_.shifted_weight ? per_column(kWeight) + numbers_[1] : per_column(kWeight));
      if (own_[kBias].base.defined()) y = y + per_column(kBias);
      blocks[i] = tiling_.round_norm ? y.to(own_[kInput].dtype()).to(real()) : y;
    }
  }

  /// Of the first and the second element of each pair.
  struct Angles {
    Tiles cos;
    Tiles sin;

    std::pair<Tile, Tile> turn(const Tile& a, const Tile& b) const {
      return {a * cos[0] - b * sin[0], b * cos.back() + a * sin.back()};
    }
  };

  Angles load_angles(const Span& pairs) const {
    Tile row = token_;
    Tile known = live_;
    if (shared_[kPositions].base.defined()) {
      row = ir::load(shared_[kPositions].pointers({token_}), live_).to(i64);
      known = checked_index(row, shared_[kCos].size(0), live_,
                            "position {} is not one of the {} that have angles");
    }
    const auto read = [&](const Array& table) {
      return ir::load(table.pointers({row, pairs.columns}), known & pairs.mask).to(real());
    };
    const auto both = [&](const Array& table) {
      return table.rank() == 2 ? Tiles{read(table)}
                               : Tiles{read(table.select(1, 0)), read(table.select(1, 1))};
    };
    return {both(shared_[kCos]), both(shared_[kSin])};
  }

  void rotate(bool normalized) const {
    const Tile zero = ir::zeros({}, i64);
    const Tile count = ir::multiple_of(shared_[kCos].size(-1), tiling_.whole_vectors ? kVector : 1);
    const Span pairs(zero, count, tiling_.pairs);
    std::vector<Span> spans{pairs, {count, count, tiling_.pairs}};
    if (tiling_.interleaved) spans = {{zero, 2 * count, 2 * int64_t{tiling_.pairs}}};
    if (normalized && tiling_.rest > 0)
      spans.emplace_back(2 * count, depth() - 2 * count, tiling_.rest);
    Tiles blocks;
    for (const Span& span : spans) blocks.push_back(load(span).to(real()));
    const Tile slots = load_slots();
    const Angles angles = load_angles(pairs);
    const Target target = find_target(slots);
    if (normalized) normalize(spans, blocks);
    if (tiling_.interleaved) {
      Shape shape = blocks[0].shape();
      shape.back() /= 2;
      shape.push_back(2);
      const auto [a, b] = ir::split(blocks[0].reshape(shape));
      const auto [first, second] = angles.turn(a, b);
      blocks[0] = ir::join(first, second).reshape(blocks[0].shape());
    } else {
      std::tie(blocks[0], blocks[1]) = angles.turn(blocks[0], blocks[1]);
    }
    for (size_t i = 0; i < spans.size(); ++i) store(target, spans[i], blocks[i]);
    if (!normalized) copy_from(2 * count);
  }

  List<Array> shared_;
  List<Array> own_;
  List<Tile> numbers_;  ///< eps, and the offset of the weights.
  Tiling tiling_;
  Treatment treatment_;
  Tile token_;
  Tile live_;
  Tile heads_;
};

/// On a GPU a program has one block of heads. On a CPU it has all heads of `per_program` tokens.
void move_blocks(List<Array> arrays, List<Treatment> treatments, List<Tile> numbers,
                 const Tile& per_program, Tiling tiling) {
  const auto own = [&](size_t kind) { return arrays.slice(kShared + kind * kOwn, kOwn); };
  const auto program = [&](size_t kind, const Tile& token) {
    return Program(arrays.first(kShared), own(kind), numbers, token, tiling, treatments[kind]);
  };
  if (!tiling.simt) {
    const Tile first = ir::program_id(0) * per_program;
    for (const Tile token :
         ir::steps(first, ir::minimum(first + per_program, own(0)[kInput].size(0)), 1)) {
      for (size_t kind = 0; kind < treatments.size(); ++kind) {
        Program heads = program(kind, token);
        for (const Tile head : ir::steps(own(kind)[kInput].size(1).to(i32), tiling.heads))
          heads.run(head);
      }
    }
    return;
  }
  Tiles starts{ir::zeros({}, i32)};
  for (size_t kind = 0; kind < treatments.size(); ++kind)
    starts.push_back(starts.back() + ir::ceil_div(own(kind)[kInput].size(1).to(i32), tiling.heads));
  const Tile tokens = ir::program_id(0) / starts.back();
  const Tile block = ir::program_id(0) - tokens * starts.back();
  for (size_t kind = 0; kind < treatments.size(); ++kind) {
    ir::when((block >= starts[kind]) & (block < starts[kind + 1]), [&] {
      program(kind, tokens.to(i64) * tiling.tokens).run((block - starts[kind]) * tiling.heads);
    });
  }
}

const Kernel kMove{"move_heads", move_blocks};

constexpr int64_t kDeepestRotated = 2048;

void check(const Checks& checks, const Heads& kind, const Rotation& r, int64_t tokens) {
  checks.shape("heads", kind.input, {tokens, kAnySize, kAnySize});
  const int64_t heads = kind.input.size(1);
  const int64_t depth = kind.input.size(2);
  if (!kind.cached) {
    checks.shape("out", kind.out, kind.input.sizes());
  } else if (kind.out.dim() == 3) {
    checks.shape("cache", kind.out, {kAnySize, heads, depth});
  } else {
    checks.shape("cache", kind.out, {kAnySize, kAnySize, heads, depth});
  }
  checks.require(!kind.cached || r.slots.defined(), "a cache needs 'slots'");
  if (!is_float(kind.input.dtype()) || !is_float(kind.out.dtype()))
    checks.dtype("cache", kind.out, kind.input.dtype());
  checks.require(kind.normalized || !(kind.weight.defined() || kind.bias.defined()),
                 "the weight or bias of a norm needs 'eps'");
  checks.floats("weight", kind.weight, {depth});
  checks.floats("bias", kind.bias, {depth});
  if (!kind.rotated) return;
  checks.floats("heads", kind.input, kind.input.sizes());
  checks.require(2 * r.cos.size(-1) <= depth, "a head of {} does not have {} pairs to rotate",
                 depth, r.cos.size(-1));
  checks.require(depth <= kDeepestRotated, "a head to rotate may have {} elements, but has {}",
                 kDeepestRotated, depth);
}

void check(const Checks& checks, const Rotation& r, int64_t tokens) {
  checks.indices("positions", r.positions, {tokens});
  checks.indices("slots", r.slots, {tokens});
  if (!r.cos.defined()) return;
  const int64_t rows = r.positions.defined() ? kAnySize : tokens;
  checks.floats("cos", r.cos, r.cos.dim() == 3 ? Shape{rows, 2, kAnySize} : Shape{rows, kAnySize});
  checks.floats("sin", r.sin, r.cos.sizes());
}

Tiling choose_tiling(List<Heads> kinds, const Rotation& r, bool simt) {
  const int64_t pairs = r.cos.defined() ? r.cos.size(-1) : 0;
  int64_t rest = 0;
  int64_t copied = 0;
  for (const Heads& kind : kinds) {
    int64_t& most = kind.normalized ? rest : copied;
    most = std::max(most, kind.input.size(2) - (kind.rotated ? 2 * pairs : 0));
  }
  const auto block = [](int64_t count) {
    return static_cast<int16_t>(std::max(next_power_of_2(count), kVector));
  };
  Tiling tiling{.heads = 8,
                .tokens = 1,
                .pairs = block(pairs),
                .rest = rest > 0 ? block(rest) : int16_t{0},
                .columns = block(std::min<int64_t>(copied, 256)),
                .simt = simt,
                .interleaved = r.interleaved,
                .whole_vectors = pairs % kVector == 0,
                .round_norm = r.round_norm,
                .shifted_weight = r.weight_offset != 0};
  if (!simt) return tiling;
  // Many heads of few tokens lie together in memory, and share their angles.
  constexpr int64_t kBlock = 4096;
  const int64_t width =
      pairs > 0 ? next_power_of_2(2 * tiling.pairs + tiling.rest) : tiling.columns;
  const int64_t heads = std::clamp<int64_t>(kBlock / width, 2, tiling.heads);
  const int64_t tokens = std::clamp<int64_t>(kBlock / (heads * width), 1, 32);
  tiling.heads = static_cast<int16_t>(heads);
  tiling.tokens = static_cast<int16_t>(tokens);
  tiling.columns =
      static_cast<int16_t>(std::min<int64_t>(tiling.columns, kBlock / (heads * tokens)));
  return tiling;
}

/// Pages that follow one another make a flat cache, which spares a division.
Strided target(const Tensor& out) {
  if (out.dim() < 4 || out.stride(0) != out.size(1) * out.stride(1)) return out;
  return {out, {out.size(0) * out.size(1), out.size(2), out.size(3)}, out.strides().drop_front()};
}

}  // namespace

void move_heads(std::string_view op, List<Heads> kinds, const Rotation& rotation) {
  const Rotation& r = rotation;
  invariant(!kinds.empty() && kinds.size() <= kMostKinds, op);
  Tensors all{r.cos, r.sin, r.positions, r.slots};
  for (const Heads& kind : kinds)
    all.append(TensorList{kind.input, kind.out, kind.weight, kind.bias});
  const Checks checks(op, all);
  checks.shape("heads", kinds[0].input, {kAnySize, kAnySize, kAnySize});
  const int64_t tokens = kinds[0].input.size(0);
  check(checks, r, tokens);
  for (const Heads& kind : kinds) check(checks, kind, r, tokens);

  const Tiling tiling = choose_tiling(kinds, r, checks.simt());
  SmallVector<Strided, kShared + kMostKinds * kOwn> arrays{r.cos, r.sin, loose(r.positions),
                                                           loose(r.slots)};
  SmallVector<Treatment, kMostKinds> treatments;
  DType real = ir::f32;
  int64_t blocks = 0;
  int64_t width = 1;
  for (const Heads& kind : kinds) {
    arrays.append(List<Strided>{kind.input, target(kind.out), kind.weight, kind.bias});
    treatments.push_back({kind.rotated, kind.normalized, kind.cached});
    if (kind.input.dtype() == ir::f64) real = ir::f64;
    blocks += ceil_div(kind.input.size(1), tiling.heads);
    width += kind.input.size(1) * kind.input.size(2);
  }
  constexpr int64_t kGrain = 32768;
  const int64_t per_program = ceil_div(kGrain, width);
  kMove.launch(
      {tiling.simt ? ceil_div(tokens, tiling.tokens) * blocks : ceil_div(tokens, per_program)},
      arrays, treatments, {Argument(r.eps, real), Argument(r.weight_offset, real)}, per_program,
      tiling);
}

}  // namespace rushlight::serving
