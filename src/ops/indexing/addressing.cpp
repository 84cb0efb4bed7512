#include "rushlight/ops/indexing/addressing.h"

#include <algorithm>

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/iteration.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/operator.h"

namespace rushlight::ops {
namespace {

using ir::i64;

/// Every space shares one rank, unless it needs more.
constexpr int64_t kUsualRank = 3;
constexpr int64_t kRowBlock = 1024;
constexpr int64_t kElementBlock = 256;
/// How many elements make it worth waking another CPU thread.
constexpr int64_t kRowGrain = 32768;
constexpr int64_t kElementGrain = 8192;

enum class Action : uint8_t { Read, Write, Check };

struct Plan {
  Action action;
  Update update;
  Bounds bounds;
  /// Whether elements move all at once, rather than in row-major order.
  bool simt = false;
  /// Whether no index varies along the last dimension, so that rows move as blocks.
  bool rows = false;
  /// Whether the programs along y, a power of two of them, all walk the same indices, and each
  /// writes only where the sum of the coordinates leaves its number as the remainder.
  bool owned = false;
};

Tile combine(Update update, const Tile& old, const Tile& value) {
  const bool logical = old.dtype() == ir::i1;
  switch (update) {
    case Update::Assign: break;
    case Update::Add: return logical ? old | value : old + value;
    case Update::Multiply: return logical ? old & value : old * value;
    case Update::Min: return logical ? old & value : ir::minimum(old, value);
    case Update::Max: return logical ? old | value : ir::maximum(old, value);
  }
  return value;
}

void multiply_atomically(const Tile& pointers, const Tile& values, const Tile& mask) {
  const DType word = unsigned_type(size_of(values.dtype()));
  const Tile words = pointers.bitcast(word);
  ir::Var pending = mask;
  ir::Var expected = ir::load(words, mask);
  ir::repeat_while([&] { return ir::max(pending.to(ir::i32)) != 0; },
                   [&] {
                     const Tile next = (expected.bitcast(values.dtype()) * values).bitcast(word);
                     const Tile seen = ir::compare_exchange(words, expected, next, pending);
                     pending = pending & (seen != expected);
                     expected = seen;
                   });
}

void update_atomically(Update update, const Tile& pointers, const Tile& values, const Tile& mask) {
  if (values.dtype() == ir::i1) {
    // Whoever would change a bool changes it to the same value.
    const bool sets = update == Update::Add || update == Update::Max;
    ir::store(pointers, sets, mask & (values == sets));
  } else if (update == Update::Multiply) {
    multiply_atomically(pointers, values, mask);
  } else if (update == Update::Add) {
    ir::atomic(ir::AtomicKind::Add, pointers, values, mask);
  } else {
    ir::atomic(update == Update::Min ? ir::AtomicKind::Min : ir::AtomicKind::Max, pointers, values,
               mask);
  }
}

/// The arrays of a transfer, which lose their dimensions as coordinates are chosen. A coordinate
/// may be a tile. The table has one leading dimension for each index.
class Cursor {
 public:
  Cursor(const Array& table, const Array& dense, List<Array> indices, List<Tile> dims, Plan plan)
      : table_(table),
        dense_(dense),
        indices_(indices.begin(), indices.end()),
        dims_(dims),
        plan_(plan) {}

  int64_t rank() const { return dense_.rank(); }
  Tile size(int64_t dim) const { return dense_.size(dim); }

  Cursor select(int64_t dim, const Tile& at) const {
    Cursor next = *this;
    next.table_ = table_.select(static_cast<int64_t>(indices_.size()) + dim, at);
    next.dense_ = dense_.select(dim, at);
    for (Array& index : next.indices_) index = index.select(dim, at);
    return next;
  }

  /// With no dimension left, after choosing tiles of coordinates.
  void move_elements(const Tile& live) const {
    const Tiles given = load_indices(live);
    report(given, live);
    const auto [table, inside] = look_up(given);
    if (plan_.action == Action::Read) {
      ir::store(dense_.base, ir::load(table.base, live & inside), live);
    } else if (plan_.update == Update::Assign) {
      ir::store(table.base, ir::load(dense_.base, live), live & inside);
    } else {
      update_atomically(plan_.update, table.base, ir::load(dense_.base, live), live & inside);
    }
  }

  /// With no dimension left.
  void move_element() const {
    with_table([&](const Array& table) {
      if (plan_.action == Action::Read) {
        ir::store(dense_.base, ir::load(table.base));
      } else {
        ir::store(table.base, combine(plan_.update, ir::load(table.base), ir::load(dense_.base)));
      }
    });
  }

  /// With one dimension left.
  void move_row(const Tile& begin, const Tile& end) const {
    with_table([&](Array row) {
      Array dense = dense_;
      row.sizes = dense.sizes = {ir::minimum(end, size(0))};
      for (const Tile at : ir::steps(begin, end, kRowBlock)) {
        const auto load = [&](const Array& array) { return array.load({at}, {kRowBlock}); };
        if (plan_.action == Action::Read) {
          dense.store({at}, load(row));
        } else {
          row.store({at}, combine(plan_.update, load(row), load(dense)));
        }
      }
      // The next row may be this one again.
      if (plan_.action == Action::Write && !plan_.simt) ir::barrier();
    });
  }

  /// Calls `visit`, in order, with those coordinates along the first dimension whose elements are
  /// this program's to write. No index may vary along a later one.
  void each_own(const Tile& begin, const Tile& end, FunctionRef<void(const Tile&)> visit) const {
    const Tile places = ir::arange(kRowBlock);
    for (const Tile first : ir::steps(begin, end, kRowBlock)) {
      const Tile live = places < ir::minimum(end - first, kRowBlock).to(ir::i32);
      const Tile own = live & is_own(select(0, first + places).load_indices(live));
      ir::Var next = ir::min(ir::where(own, places, kRowBlock));
      ir::repeat_while([&] { return next < kRowBlock; },
                       [&] {
                         visit(first + next);
                         next = ir::min(ir::where(own & (places > next), places, kRowBlock));
                       });
    }
  }

  /// With one dimension left.
  void check_row(const Tile& begin, const Tile& end) const {
    for (const Tile at : ir::steps(begin, end, kRowBlock)) {
      Tiles given;
      for (const Array& index : indices_) given.push_back(index.load({at}, {kRowBlock}).to(i64));
      const Tile live = ir::arange(kRowBlock) < ir::minimum(size(0) - at, kRowBlock).to(ir::i32);
      const Tile bad = ir::where(live, (~look_up(given).second).to(ir::i32), 0);
      ir::when(ir::max(bad) != 0, [&] {
        for (const Tile i : ir::steps(at, ir::minimum(at + kRowBlock, size(0)), 1)) {
          report(select(0, i).load_indices(true), true);
        }
      });
    }
  }

 private:
  Tiles load_indices(const ir::Operand& live) const {
    Tiles given;
    for (const Array& index : indices_) given.push_back(ir::load(index.base, live).to(i64));
    return given;
  }

  /// The coordinate that a value of index `i` stands for, and whether that is in range.
  std::pair<Tile, Tile> resolve(size_t i, const Tile& given) const {
    const Tile size = table_.sizes[i];
    const Tile at = plan_.bounds.from_end ? ir::where(given < 0, given + size, given) : given;
    return {at, at.to(ir::u64) < size.to(ir::u64)};
  }

  /// The table at the indices, and whether they are all in range.
  std::pair<Array, Tile> look_up(List<Tile> given) const {
    Array table = table_;
    Tile valid = ir::full({}, true, ir::i1);
    for (size_t i = 0; i < given.size(); ++i) {
      const auto [at, inside] = resolve(i, given[i]);
      table = table.select(0, at);
      valid = valid & inside;
    }
    return {table, valid};
  }

  void report(List<Tile> given, const ir::Operand& live) const {
    for (size_t i = 0; i < given.size(); ++i) {
      ir::check(resolve(i, given[i]).second | ~live, plan_.bounds.error,
                "index {} is out of bounds for dimension {} with size {}",
                {given[i], dims_[i], table_.sizes[i]});
    }
  }

  /// Runs `access` on the table at scalar indices, or else reports them.
  void with_table(FunctionRef<void(const Array&)> access) const {
    const Tiles given = load_indices(true);
    const std::pair<Array, Tile> found = look_up(given);
    ir::when(found.second, [&] { access(found.first); }, [&] { report(given, true); });
  }

  Tile is_own(List<Tile> given) const {
    Tile total = ir::zeros({}, ir::i32);
    for (size_t i = 0; i < given.size(); ++i)
      total = total + resolve(i, given[i]).first.to(ir::i32);
    return (total & (ir::num_programs(1) - 1)) == ir::program_id(1);
  }

  Array table_;
  Array dense_;
  std::vector<Array> indices_;
  List<Tile> dims_;
  Plan plan_;
};

/// Nested loops, of which the one at `shared_dim` is divided among the programs.
void walk_in_order(const Cursor& cursor, const Tile& shared_dim, const Tile& share, Plan plan) {
  const Tile begin = ir::where(shared_dim == 0, ir::program_id(0) * share, 0);
  const Tile end =
      ir::where(shared_dim == 0, ir::minimum(begin + share, cursor.size(0)), cursor.size(0));
  if (plan.action == Action::Check && cursor.rank() == 1) {
    cursor.check_row(begin, end);
    return;
  }
  if (plan.rows && cursor.rank() == 1) {
    cursor.move_row(begin, end);
    return;
  }
  const auto visit = [&](const Tile& at) {
    if (cursor.rank() == 1) {
      cursor.select(0, at).move_element();
    } else {
      walk_in_order(cursor.select(0, at), shared_dim - 1, share, plan);
    }
  };
  if (plan.owned && cursor.rank() == (plan.rows ? 2 : 1)) return cursor.each_own(begin, end, visit);
  for (const Tile at : ir::steps(begin, end, 1)) visit(at);
}

/// Chooses the first `count` coordinates from their row-major `place`, and tells if that exists.
Tile seek(Cursor& cursor, int64_t count, Tile place) {
  for (int64_t dim = count - 1; dim > 0; --dim) {
    const Tile rest = place / cursor.size(dim);
    cursor = cursor.select(dim, place - rest * cursor.size(dim));
    place = rest;
  }
  const Tile live = place < cursor.size(0);
  cursor = cursor.select(0, place);
  return live;
}

void transfer(Array table, Array dense, List<Array> indices, List<Tile> dims, Tile shared_dim,
              Tile share, Plan plan) {
  if (plan.action != Action::Read)
    name_kernel(plan.action == Action::Write ? "scatter" : "check_indices");
  Cursor cursor(table, dense, indices, dims, plan);
  const Tile program = ir::program_id(0).to(i64);
  if (!plan.simt) {
    walk_in_order(cursor, shared_dim, share, plan);
  } else if (plan.rows) {
    const Tile blocks = ir::ceil_div(cursor.size(-1), kRowBlock);
    const Tile begin = program % blocks * kRowBlock;
    seek(cursor, cursor.rank() - 1, program / blocks);
    cursor.move_row(begin, begin + kRowBlock);
  } else {
    const Tile live =
        seek(cursor, cursor.rank(), program * kElementBlock + ir::arange(kElementBlock));
    cursor.move_elements(live);
  }
}

const Kernel kTransfer{"gather", transfer};

// The operands of the Iteration; the indices follow.
constexpr size_t kTable = 0;
constexpr size_t kDense = 1;
constexpr size_t kFirstIndex = 2;

bool moves_rows(const Iteration& space, const Plan& plan) {
  if (plan.action == Action::Check || (plan.simt && plan.update != Update::Assign)) return false;
  return space.sizes.back() >= (plan.simt ? 256 : 8) && space.strides[kTable].back() != 0 &&
         std::all_of(space.strides.begin() + kFirstIndex, space.strides.end(),
                     [](const Shape& strides) { return strides.back() == 0; });
}

struct Sharing {
  int64_t programs = 1;
  int64_t dim = -1;
  int64_t share = 0;
};

/// No two programs may write one element, so a write is divided only where it follows the table.
Sharing share_among_threads(const Iteration& space, const Plan& plan, Device device) {
  const int64_t worth = product(space.sizes) /
                        (plan.rows || plan.action == Action::Check ? kRowGrain : kElementGrain);
  if (worth < 2) return {};
  const int64_t threads = parallelism(device);
  Sharing best;
  for (int64_t dim = 0; dim < space.rank() && best.programs < std::min(worth, threads); ++dim) {
    if (plan.action == Action::Write && space.strides[kTable][dim] == 0) continue;
    // Threads that share the last dimension would each pass over all rows, and share cache lines.
    const bool is_last = dim == space.rank() - 1;
    const int64_t wanted = std::min(worth, is_last ? threads : 4 * threads);
    const int64_t share = round_up(ceil_div(space.sizes[dim], wanted), is_last ? 64 : 1);
    const int64_t programs = ceil_div(space.sizes[dim], share);
    if (programs > best.programs) best = {programs, dim, share};
  }
  return best;
}

Sharing share_out(const Iteration& space, const Plan& plan, Device device) {
  if (!plan.simt) return share_among_threads(space, plan, device);
  if (!plan.rows) return {ceil_div(product(space.sizes), kElementBlock)};
  return {product(space.sizes.list().drop_back()) * ceil_div(space.sizes.back(), kRowBlock)};
}

/// A GPU program that writes in order waits for memory at each step, and skips a step much sooner.
int64_t count_owners(const Iteration& space, const Plan& plan, int64_t programs, Device device) {
  constexpr int64_t kFewestSteps = 16;
  const int64_t steps =
      plan.rows ? product(space.sizes.list().drop_back()) : product(space.sizes) / programs;
  const int64_t wanted = std::min(steps / kFewestSteps, 8 * parallelism(device) / programs);
  return next_power_of_2(std::max<int64_t>(wanted, 1));
}

/// Whether the result of writes to one element depends on their order.
bool is_order_visible(Update update, DType dtype) {
  return update == Update::Assign || is_inexact(dtype);
}

Iteration space_of(const Addressing& addressing, const Tensor& dense, Action action) {
  Iteration space(addressing.sizes);
  if (action == Action::Check) {
    // Each index needs checking only once, however often it is broadcast.
    for (int64_t dim = 0; dim < space.rank(); ++dim) {
      const auto varies = [&](const Addressing::Index& index) { return index.strides[dim] != 0; };
      if (std::none_of(addressing.indices.begin(), addressing.indices.end(), varies))
        space.sizes[dim] = 1;
    }
    space.strides.resize(kFirstIndex, Shape(space.sizes.size()));
  } else {
    space.strides.push_back(addressing.strides);
    space.add(dense);
  }
  for (const Addressing::Index& index : addressing.indices) space.strides.push_back(index.strides);
  space.collapse();
  space.pad_to(kUsualRank);
  return space;
}

void launch(const Tensor& table, const Addressing& addressing, const Tensor& dense, Plan plan) {
  const Iteration space = space_of(addressing, dense, plan.action);
  const bool on_gpu = !table.device().is_cpu() && chip(table.device()).simt;
  plan.owned = on_gpu && must_be_deterministic && plan.action == Action::Write &&
               !addressing.indices.empty() && is_order_visible(plan.update, table.dtype());
  plan.simt = on_gpu && !plan.owned;
  plan.rows = moves_rows(space, plan);

  Strided picked(table, {}, {}, addressing.offset);
  SmallVector<Strided, 2> indices;
  SmallVector<Argument, 2> dims;
  for (const Addressing::Index& index : addressing.indices) {
    picked.sizes.push_back(table.dim() > 0 ? table.sizes()[index.dim] : 1);
    picked.strides.push_back(table.dim() > 0 ? table.strides()[index.dim] : 0);
    indices.push_back({index.values, space.sizes, space.strides[kFirstIndex + dims.size()]});
    indices.back().specialised = plan.action == Action::Check;
    dims.push_back(index.dim);
  }
  picked.sizes.append(space.sizes);
  picked.strides.append(space.strides[kTable]);
  Strided other(dense, space.sizes, space.strides[kDense]);
  picked.specialised = other.specialised = plan.rows;
  if (plan.update == Update::Assign && size_of(table.dtype()) <= 8) {
    // Moving elements takes only their width, and checking indices not even that.
    picked.dtype = other.dtype =
        unsigned_type(plan.action == Action::Check ? 1 : size_of(table.dtype()));
  }
  const Sharing sharing = share_out(space, plan, table.device());
  const int64_t owners =
      plan.owned ? count_owners(space, plan, sharing.programs, table.device()) : 1;
  kTransfer.launch({sharing.programs, owners}, picked, other, indices, dims, sharing.dim,
                   sharing.share, plan);
}

void check_devices(std::string_view op, const Tensor& table, const Addressing& addressing) {
  for (const Addressing::Index& index : addressing.indices) {
    if (index.values.device() != table.device() && !table.device().is_meta()) {
      fail_mixed_devices(op, table.device(), index.values.device());
    }
  }
}

Tensor copy_with_strides(const Tensor& tensor) {
  const int64_t span = tensor.impl()->extent / size_of(tensor.dtype()) - tensor.offset();
  const Tensor copy = handles::clone(tensor.view_as_strided({span}, {1}, tensor.offset()));
  return copy.view_as_strided(tensor.sizes(), tensor.strides(), 0);
}

/// PyTorch refuses the overlaps that are plain to see.
void check_apart(std::string_view op, const Tensor& table, const Tensor& input) {
  if (may_overlap(table, input) && table.is_dense() && input.is_dense()) {
    fail(
        "{}: unsupported operation: an input shares memory with the tensor to write; clone it "
        "first",
        op);
  }
}

/// Whether an index on the CPU may name an element twice.
bool may_repeat(const Addressing& addressing) {
  const Addressing::Index& index = addressing.indices[0];
  Shape sizes = addressing.sizes;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (addressing.strides[dim] != 0 && index.strides[dim] == 0) sizes[dim] = 1;
  }
  const Tensor sorted = Tensor::empty(sizes, DType::Int64, kCPU);
  handles::copy_(sorted, index.values.view_as_strided(sizes, index.strides, index.values.offset()));
  auto* first = reinterpret_cast<int64_t*>(sorted.data());
  int64_t* end = first + sorted.numel();
  if (*std::max_element(first, end) + 1 < sorted.numel()) return true;
  std::sort(first, end);
  return std::adjacent_find(first, end) != end;
}

/// Rounds each sum once. Only the places that are named get touched in the wide table.
void add_in_float32(std::string_view op, const Tensor& table, const Addressing& addressing,
                    const Tensor& values) {
  const Tensor wide = Tensor::empty(table.sizes(), table.strides(), DType::Float32, kCPU);
  const auto write = [&](const Tensor& to, const Tensor& from, Update update) {
    launch(to, addressing, handles::to(from, kCPU, to.dtype()),
           {Action::Write, update, addressing.bounds});
  };
  write(wide, read_at(op, table, addressing), Update::Assign);
  write(wide, values, Update::Add);
  write(table, read_at(op, wide, addressing), Update::Assign);
}

}  // namespace

Addressing address_elements(const Tensor& table, int64_t dim, const Tensor& index, Bounds bounds) {
  Addressing addressing{.sizes = index.sizes(), .strides = table.strides(), .bounds = bounds};
  addressing.strides.resize(index.sizes().size());
  if (index.dim() > 0) addressing.strides[dim] = 0;
  addressing.indices.push_back({index, index.strides(), dim});
  return addressing;
}

Addressing address_slices(const Tensor& table, int64_t dim, const Tensor& index,
                          IntList index_sizes, Bounds bounds) {
  Addressing addressing{
      .sizes = table.sizes().first(dim), .strides = table.strides().first(dim), .bounds = bounds};
  Shape index_strides(dim);
  addressing.sizes.append(index_sizes);
  index_strides.append(index.strides().first(std::min(index.strides().size(), index_sizes.size())));
  addressing.strides.resize(addressing.sizes.size());
  if (table.dim() > 0) {
    addressing.sizes.append(table.sizes().drop_front(dim + 1));
    addressing.strides.append(table.strides().drop_front(dim + 1));
  }
  index_strides.resize(addressing.sizes.size());
  addressing.indices.push_back({index, std::move(index_strides), dim});
  return addressing;
}

Tensor read_at(std::string_view op, const Tensor& table, const Addressing& addressing) {
  check_devices(op, table, addressing);
  Tensor result = Tensor::empty(addressing.sizes, table.dtype(), table.device());
  if (result.numel() == 0 || table.device().is_meta()) return result;
  launch(table, addressing, result, {Action::Read, Update::Assign, addressing.bounds});
  return result;
}

void write_at(std::string_view op, const Tensor& table, const Addressing& addressing,
              const Tensor& values, Update update) {
  check_devices(op, table, addressing);
  if (checked_product(addressing.sizes) == 0 || table.device().is_meta()) return;
  common_device(op, {table, values});
  // Every index is bad, and only a CPU would stop at the first.
  if (table.numel() == 0 && !table.device().is_cpu()) {
    throw_error(addressing.bounds.error,
                format("{}: every index is out of bounds for the shape {}", op, table.sizes()));
  }
  for (size_t i = 0; i < addressing.indices.size(); ++i) {
    const Tensor& index = addressing.indices[i].values;
    if (!may_overlap(table, index)) continue;
    check_apart(op, table, index);
    // The writes would change indices that have been checked, but not yet used.
    Addressing apart = addressing;
    apart.indices[i].values = copy_with_strides(index);
    return write_at(op, table, apart, values, update);
  }
  check_apart(op, table, values);
  const Tensor source = may_overlap(table, values) ? handles::clone(values) : values;
  if (table.device().is_cpu() && !addressing.indices.empty()) {
    launch(table, addressing, source, {Action::Check, Update::Assign, addressing.bounds});
    if (update == Update::Add && is_narrow_float(table.dtype()) && addressing.indices.size() == 1 &&
        !addressing.bounds.from_end && may_repeat(addressing)) {
      return add_in_float32(op, table, addressing, source);
    }
  }
  launch(table, addressing, source, {Action::Write, update, addressing.bounds});
}

}  // namespace rushlight::ops
