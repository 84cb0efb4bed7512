#pragma once

#include <set>
#include <vector>

#include "rushlight/runtime/allocator.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::runtime {

/// The cache behind `allocate` for one device. It cuts blocks from segments by best fit, and joins
/// free neighbours. It is thread-safe, survives `fork`, and calls its backend without a lock held.
class MemoryPool {
 public:
  enum class Paging : uint8_t {
    /// A segment costs its full size. Free ones are kept until memory runs out.
    Eager,
    /// Host memory, of which only the pages that were used cost anything. Segments are roomy, so
    /// that tensors of all sizes share the same pages in turn. Free pages go back to the system
    /// before the total grows much past the most that was ever in use.
    Lazy,
  };

  MemoryPool(Backend& backend, Paging paging) : backend_(backend), paging_(paging) {}
  /// Every block must have been given back.
  ~MemoryPool() { empty(); }
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  /// Null if there is no memory, even after emptying the cache. The handle is an even address.
  Allocation allocate(size_t bytes);
  void deallocate(Allocation allocation) noexcept;
  void empty();

  MemoryStatistics statistics() const;
  void reset_peaks();

 private:
  struct Block;
  /// Orders blocks by size, and then by address.
  struct BestFit {
    using is_transparent = void;
    bool operator()(const Block* a, const Block* b) const;
    bool operator()(const Block* a, int64_t bytes) const;
  };
  using FreeList = std::set<Block*, BestFit>;
  struct Segment {
    void* memory;
    int64_t bytes;
  };
  using Segments = std::vector<Segment>;

  FreeList& free_list(int64_t bytes);
  Segment reserve(int64_t bytes);
  void release(const Segments& segments);

  // These need the lock. What they add to `released` is to be released without it.
  Allocation take(Block* block, int64_t bytes, Segments& released);
  void split(Block* block, int64_t bytes);
  void merge_with_next(Block* block);
  void keep_within_budget(int64_t peak_growth, Segments& released);
  void shrink_to(int64_t bytes, Segments& released);

  Backend& backend_;
  Paging paging_;
  /// With eager paging, small blocks have segments of their own, so as not to pin large ones.
  FreeList small_;
  FreeList large_;
  MemoryStatistics statistics_;
  int64_t most_in_use_ = 0;  ///< Unlike the peak in `statistics_`, it survives `reset_peaks`.
  int64_t allowance_ = 0;    ///< Extra room in the budget, for fragments.
};

}  // namespace rushlight::runtime
