// Copies pages between two pools of any strides. A GPU reads or writes a pool in pinned host memory
// directly, so the indices can stay on the device and no page is staged.

#include <algorithm>

#include "rushlight/ops/iteration.h"
#include "rushlight/runtime/pinned.h"
#include "rushlight/serving/arguments.h"
#include "rushlight/tensor/addresses.h"

namespace rushlight::serving {
namespace {

constexpr std::string_view kOp = "copy_pages";
constexpr int64_t kIndexBlock = 256;
constexpr int64_t kBlock = 4096;

/// The rows of a plan, which has a column for each copy. One that is skipped has -1 throughout.
enum Row : uint8_t { kTarget, kSource, kOwnNumber, kRows };

/// Of the copies to one page only the last is made, since two at once would tear it. `owners` has
/// an uninitialised element for each page of the target. One program does all of this.
void plan_copies(const Array& plan, const Array& owners, const Array& target_pages,
                 const Array& source_pages, const Tile& source_size) {
  enum Pass : uint8_t { kClear, kClaim, kList };
  for (const Pass pass : {kClear, kClaim, kList}) {
    for (const Tile first : ir::steps(plan.size(1), kIndexBlock)) {
      const Tile number = first + ir::arange(kIndexBlock);
      const Tile to = target_pages.load({first}, {kIndexBlock}, -1).to(i64);
      const Tile from = source_pages.load({first}, {kIndexBlock}, -1).to(i64);
      const Tile checking = (to != -1) & (from != -1) & (pass == kClear);
      const Tile sound = checked_index(to, owners.size(0), checking,
                                       "copy_pages: page {} is not one of the target's {}") &
                         checked_index(from, source_size, checking,
                                       "copy_pages: page {} is not one of the source's {}");
      if (pass == kClear) {
        ir::store(owners.pointers({to}), -1, sound);
        continue;
      }
      const Tile owner = ir::atomic(ir::AtomicKind::Max, owners.pointers({to}), number, sound);
      if (pass == kClaim) continue;
      const Tile made = sound & (owner == number);
      plan[+kTarget].store({first}, ir::where(made, to, -1));
      plan[+kSource].store({first}, ir::where(made, from, -1));
      plan[+kOwnNumber].store({first}, ir::where(made, number, -1));
    }
    ir::barrier();
  }
}

/// A program takes `share` of all the `blocks`, which cover the last two dimensions.
void copy_blocks(const Array& target, const Array& source, const Array& to, const Array& from,
                 const Tile& blocks, const Tile& share, int64_t columns) {
  const int64_t rows = kBlock / columns;
  const Tile start = ir::program_id(0) * share;
  for (const Tile block : ir::steps(start, ir::minimum(start + share, blocks), 1)) {
    Tile rest = block;
    const auto digit = [&](const Tile& base) {
      const Tile higher = rest / base;
      return std::exchange(rest, higher) - higher * base;
    };
    const Tile left = digit(ir::ceil_div(target.size(-1), columns)) * columns;
    const Tile top = digit(ir::ceil_div(target.size(-2), rows)) * rows;
    Array out = target;
    Array in = source;
    for (int64_t dim = target.rank() - 3; dim > 0; --dim) {
      const Tile index = digit(target.size(dim));
      out = out.select(dim, index);
      in = in.select(dim, index);
    }
    const Tile page = index_at(to, rest);
    ir::when(page >= 0, [&] {
      out[page].store({top, left}, in[index_at(from, rest)].load({top, left}, {rows, columns}));
    });
  }
}

const Kernel kPlan{"plan_page_copies", plan_copies};
const Kernel kCopy{"copy_pages", copy_blocks};

void launch_copy(const Tensor& target, Row to, const Tensor& source, Row from, const Tensor& plan,
                 bool crosses_bus) {
  ops::Iteration page(target.sizes().drop_front());
  for (const Tensor& pool : {target, source})
    page.add(pool.sizes().drop_front(), pool.strides().drop_front());
  page.sort_by(0);
  page.collapse();
  page.pad_to(std::max<int64_t>(page.rank(), 2));
  const int64_t bytes = size_of(target.dtype());
  const auto as_bits = [&](const Tensor& pool, size_t operand) {
    Strided array(pool, page.sizes, page.strides[operand]);
    array.sizes.insert_at(0, pool.size(0));
    array.strides.insert_at(0, pool.stride(0));
    array.dtype = unsigned_type(bytes);
    return array;
  };

  const int64_t copies = plan.size(1);
  const int64_t width = page.sizes.back();
  const int64_t height = page.sizes[page.rank() - 2];
  const int64_t columns = width > 1024 ? kBlock : width > 128 ? 512 : 64;
  const int64_t page_blocks = product(page.sizes.list().drop_back(2)) *
                              ceil_div(height, kBlock / columns) * ceil_div(width, columns);
  const int64_t blocks = copies * page_blocks;
  const int64_t block_bytes = ceil_div(product(page.sizes) * bytes, page_blocks);
  // This much in flight fills the bus, and leaves most of the chip to other streams.
  constexpr int64_t kBytesInFlight = 1 << 20;
  constexpr int64_t kBytesPerThread = 1 << 18;
  int64_t share = ceil_div(blocks, crosses_bus ? kBytesInFlight / block_bytes : 1 << 30);
  if (!ops::chip(plan.device()).simt) share = kBytesPerThread / block_bytes;
  const auto row = [&](Row which) { return loose({plan, {copies}, {1}, which * copies}); };
  kCopy.launch({ceil_div(blocks, share)}, as_bits(target, 0), as_bits(source, 1), row(to),
               row(from), blocks, share, columns);
}

/// A pool as `device` sees it.
class Reachable {
 public:
  Reachable(std::string_view name, const Tensor& pool, Device device) : pool_(pool), view_(pool) {
    if (!device.is_cuda() || !pool.device().is_cpu()) return;
    const Ref<Storage>& host = pool.storage();
    block_ = runtime::PinnedBlock::holding(host->data());
    if (block_ == nullptr && pool.numel() > 0) {
      fail("{}: '{}' is on the CPU, so it must be pinned for {} to reach it; call pin_memory()",
           kOp, name, device);
    }
    view_ = Tensor::over(make_ref<Storage>(device, host->data(), host->bytes(), make_ref<Pin>(host),
                                           host->is_read_only()),
                         pool.dtype(), pool.sizes(), pool.strides(), pool.offset());
  }

  const Tensor& view() const { return view_; }
  bool is_on_host() const { return block_ != nullptr; }

  /// Has the host wait for the work that was just queued, before it races with that.
  void note_use(bool written) const {
    if (block_ == nullptr) return;
    block_->note_copy(runtime::current_stream(view_.device()), address_of(pool_),
                      pool_.impl()->extent - pool_.offset() * size_of(pool_.dtype()),
                      written ? std::nullopt : std::optional(pool_.version()));
  }

 private:
  Tensor pool_;
  Tensor view_;
  runtime::PinnedBlock* block_ = nullptr;
};

Tensors run_copy(const Tensor& target, const Tensor& target_pages, const Tensor& source,
                 const Tensor& source_pages) {
  const Device device = target.device().is_cpu() ? source.device() : target.device();
  const Reachable out("target", target, device);
  const Reachable in("source", source, device);
  const auto uploaded = [&](const Tensor& pages) {
    return pages.device().is_cpu() ? ops::to(pages, device, std::nullopt, /*non_blocking=*/true)
                                   : pages;
  };
  const Tensor to = uploaded(target_pages);
  const Tensor from = uploaded(source_pages);
  const Checks checks(kOp, {out.view(), in.view(), to, from});
  checks.require(target.dim() > 0, "'target' needs a dimension of pages");
  checks.require(!is_complex(target.dtype()), "pools of {} are not supported", target.dtype());
  Shape sizes = target.sizes();
  sizes[0] = kAnySize;
  checks.shape("source", source, sizes);
  checks.dtype("source", source, target.dtype());
  checks.indices("target_pages", to, {kAnySize});
  checks.indices("source_pages", from, to.sizes());
  target.begin_write(kOp);
  if (to.numel() == 0) return {};

  const Tensor plan = Tensor::empty({kRows, to.size(0)}, i64, device);
  const Tensor owners = Tensor::empty({target.size(0)}, i64, device);
  kPlan.launch({1}, loose(plan), loose(owners), loose(to), loose(from), source.size(0));
  if (target.numel() == 0 || source.numel() == 0) return {};
  if (may_overlap(out.view(), in.view())) {
    sizes[0] = to.size(0);
    const Tensor staged = Tensor::empty(sizes, target.dtype(), device);
    launch_copy(staged, kOwnNumber, in.view(), kSource, plan, in.is_on_host());
    launch_copy(out.view(), kTarget, staged, kOwnNumber, plan, out.is_on_host());
  } else {
    launch_copy(out.view(), kTarget, in.view(), kSource, plan, out.is_on_host() || in.is_on_host());
  }
  out.note_use(/*written=*/true);
  in.note_use(/*written=*/false);
  return {};
}

const Op<decltype(run_copy)> kCopyOp{
    "serving_copy_pages(Tensor target, Tensor target_pages, Tensor source, Tensor source_pages) "
    "-> ()",
    {.kernel = run_copy, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
