#include "rushlight/runtime/kernel_table.h"

#include <atomic>
#include <bit>

namespace rushlight::runtime {
namespace {

struct Entry {
  SmallVector<uint64_t, 12> key;
  std::unique_ptr<Executable> executable;
  const Entry* next;
};

constexpr int kBucketBits = 12;
std::atomic<const Entry*> buckets[1 << kBucketBits];
std::atomic<int64_t> added;

std::atomic<const Entry*>& bucket(KernelKey key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (const uint64_t word : key) hash = std::rotl(hash, 11) + word;
  return buckets[((hash ^ hash >> 29) * kGoldenRatio) >> (64 - kBucketBits)];
}

}  // namespace

const Executable* find_kernel(KernelKey key) {
  const Entry* entry = bucket(key).load(std::memory_order_acquire);
  while (entry != nullptr && entry->key.list() != key) entry = entry->next;
  return entry != nullptr ? entry->executable.get() : nullptr;
}

const Executable* add_kernel(KernelKey key, std::unique_ptr<Executable> executable) {
  std::atomic<const Entry*>& head = bucket(key);
  auto* entry = new Entry{key, std::move(executable), head.load()};
  while (!head.compare_exchange_weak(entry->next, entry)) {
  }
  ++added;
  return entry->executable.get();
}

int64_t kernel_count() { return added; }

}  // namespace rushlight::runtime
