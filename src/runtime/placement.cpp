#include "rushlight/runtime/placement.h"

#include <array>
#include <deque>

#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/memory_pool.h"

namespace rushlight::runtime {
namespace {

struct Choices {
  std::array<PoolId, kMaxDevicesOfAType> pools{};
  const Region* region = nullptr;
};

constinit thread_local Choices choices;
/// How many choices of all threads are not the default. It spares the others a look at their own.
std::atomic<int64_t> choices_made = 0;
std::atomic<PoolId> last_pool = kDefaultPool;

template <class Choice>
Choice choose(Choice& slot, Choice choice) {
  choices_made += (choice != Choice{}) - (slot != Choice{});
  return std::exchange(slot, choice);
}

std::map<PoolId, int64_t>& users() {
  static auto* const counts = new std::map<PoolId, int64_t>;  // Graphs may outlive statics.
  return *counts;
}

}  // namespace

PoolId new_pool() { return ++last_pool; }

void retain_pool(PoolId pool) {
  const std::scoped_lock lock(memory_mutex());
  ++users()[pool];
}

void release_pool(PoolId pool) {
  const std::scoped_lock lock(memory_mutex());
  if (--users()[pool] <= 0) users().erase(pool);
}

int64_t pool_users(PoolId pool) {
  const std::scoped_lock lock(memory_mutex());
  const auto found = users().find(pool);
  return found != users().end() ? found->second : 0;
}

const Region& Region::of(std::string_view tag, Backup backup) {
  static auto* const regions = new std::deque<Region>;
  const std::scoped_lock lock(memory_mutex());
  for (const Region& region : *regions) {
    if (region.tag == tag && region.backup == backup) return region;
  }
  return regions->emplace_back(Region{std::string(tag), backup});
}

Placement current_placement(Device device) {
  if (device.is_cpu()) return {.region = choices.region};
  Stream& stream = current_stream(device);
  if (!device.is_cuda()) return {&stream};  // A plug-in has no private pools, and cannot pause.
  const Graph* graph = stream.capture();
  return {&stream, graph != nullptr ? graph->pool() : choices.pools[device.index], choices.region};
}

bool has_placements(Device device) {
  return choices_made.load(std::memory_order_relaxed) != 0 ||
         (!device.is_cpu() && has_side_streams());
}

PoolId use_pool(Device device, PoolId pool) {
  return choose(choices.pools[default_stream(device).device().index], pool);
}

const Region* use_region(const Region* region) { return choose(choices.region, region); }

}  // namespace rushlight::runtime
