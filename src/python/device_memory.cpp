// The allocator's statistics, pools and regions.

#include "rushlight/runtime/device_memory.h"

#include "rushlight/base/device_types.h"
#include "rushlight/python/streams.h"
#include "rushlight/python/tensor_object.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/memory_saver.h"
#include "rushlight/runtime/pausable.h"
#include "rushlight/runtime/pinned.h"
#include "rushlight/tensor/addresses.h"

namespace rushlight::python {
namespace {

using runtime::DeviceMemory;
using runtime::Ledger;
using runtime::resolve;
using OptionalText = std::optional<std::string_view>;

DeviceMemory& memory_of(Device device) {
  return DeviceMemory::of(runtime::accelerator(resolve(device)).device());
}

Object counts_of(const runtime::Counter& counter) {
  return tuple_of(counter.current, counter.peak, counter.added, counter.removed());
}

/// In the order of Ledger's measures and shares. A device that is not open has only zeros.
Object ledger_of(Device device) {
  const DeviceMemory* memory = DeviceMemory::existing(resolve(device));
  const Ledger ledger = memory != nullptr ? memory->ledger() : Ledger();
  const Object measures = new_list();
  for (const auto& shares : ledger.counters) {
    append(measures, tuple_of(counts_of(shares[Ledger::kAll]), counts_of(shares[Ledger::kSmall]),
                              counts_of(shares[Ledger::kLarge])));
  }
  return tuple_of(measures, ledger.paused_bytes, ledger.retries, ledger.failures);
}

Object segments_of(Device device) {
  Object segments = new_list();
  const DeviceMemory* memory = DeviceMemory::existing(resolve(device));
  if (memory == nullptr) return segments;
  for (const auto& cache : memory->caches()) {
    const runtime::Stream* stream = cache->placement.stream;
    for (const runtime::SegmentView& segment : cache->blocks().segments()) {
      const Object blocks = new_list();
      for (const runtime::BlockView& block : segment.blocks) {
        append(blocks, tuple_of(reinterpret_cast<intptr_t>(block.data), block.size, block.requested,
                                static_cast<int64_t>(block.state)));
      }
      append(segments,
             tuple_of(reinterpret_cast<intptr_t>(segment.data), segment.size, segment.small,
                      reinterpret_cast<intptr_t>(stream != nullptr ? stream->handle() : nullptr),
                      cache->placement.pool, blocks));
    }
  }
  return segments;
}

Object facts_of(Device device) {
  const runtime::Accelerator& gpu = runtime::accelerator(resolve(device));
  const runtime::DeviceFacts facts = gpu.facts();
  Object named = Object::own(Py_BuildValue(
      "{s:y#,s:l,s:l}", "uuid", facts.uuid.data(), std::ssize(facts.uuid), "L2_cache_size",
      gpu.chip().far_bytes, "shared_memory_per_block_optin", gpu.chip().near_bytes));
  for (const auto& [name, number] : facts.numbers) {
    checked(PyDict_SetItemString(named.get(), name.c_str(), to_python(number).get()));
  }
  return named;
}

/// Takes a tag and a Backup, or None, and returns the earlier choice in the same form.
Object use_region(OptionalText tag, std::optional<int64_t> backup) {
  const int64_t kind = backup.value_or(0);
  if (kind < 0 || kind > static_cast<int64_t>(runtime::Backup::Disk)) {
    fail<ValueError>("there is no backup of kind {}", kind);
  }
  const runtime::Region* earlier = runtime::use_region(
      tag ? &runtime::Region::of(*tag, static_cast<runtime::Backup>(kind)) : nullptr);
  if (earlier == nullptr) return tuple_of(none(), none());
  return tuple_of(std::string_view(earlier->tag), static_cast<int64_t>(earlier->backup));
}

Tensor backup_of(const Tensor& tensor) {
  const std::byte* first = address_of(tensor);
  const int64_t bytes = tensor.impl()->extent - tensor.offset() * size_of(tensor.dtype());
  const auto segments = tensor.numel() > 0 ? runtime::PausableSegments::holding(first) : nullptr;
  if (!segments) return {};
  runtime::HostBytes backup = segments->backup_of(first, bytes);
  if (backup.data == nullptr) return {};
  return Tensor::over(make_ref<Storage>(kCPU, backup.data, bytes, std::move(backup.owner), false),
                      tensor.dtype(), tensor.sizes(), tensor.strides(), 0);
}

void record_stream(const Tensor& tensor, runtime::Stream& stream) {
  if (!is_accelerator(tensor.device().type)) {
    fail<NotImplementedError>("record_stream needs a CUDA tensor or a plug-in's, but got one on {}",
                              tensor.device());
  }
  memory_of(tensor.device()).record_stream(tensor.storage()->data(), stream);
}

void install(PyObject* module) {
  add_methods(tensor_type, {method("record_stream", "s", [](const Tensor& self, PyObject* stream) {
                record_stream(self, stream_of(stream));
              })});
  add_functions(
      module,
      {
          function("device_facts", "", [](Device device) { return facts_of(device); }),
          function("can_access_peer", "",
                   [](Device device, Device peer) {
                     return runtime::accelerator(resolve(device))
                         .can_access(runtime::accelerator(resolve(peer)));
                   }),
          function("memory_ledger", "", [](Device device) { return ledger_of(device); }),
          function("memory_segments", "", [](Device device) { return segments_of(device); }),
          function("reset_memory_totals", "",
                   [](Device device) { memory_of(device).reset_totals(); }),
          function("memory_limit", "", [](Device device) { return memory_of(device).limit(); }),
          function("set_memory_limit", "",
                   [](Device device, int64_t bytes) { memory_of(device).set_limit(bytes); }),
          function("new_pool", "", [] { return runtime::new_pool(); }),
          function("retain_pool", "", [](int64_t pool) { runtime::retain_pool(pool); }),
          function("release_pool", "", [](int64_t pool) { runtime::release_pool(pool); }),
          function("pool_users", "", [](int64_t pool) { return runtime::pool_users(pool); }),
          function(
              "use_pool", "",
              [](Device device, int64_t pool) { return runtime::use_pool(resolve(device), pool); }),
          function("pinned_statistics", "",
                   [] {
                     const runtime::PinnedStatistics all = runtime::pinned_statistics();
                     return tuple_of(counts_of(all.allocations), counts_of(all.allocated_bytes),
                                     counts_of(all.segments), counts_of(all.reserved_bytes));
                   }),
          function(
              "reset_pinned_statistics", "peaks totals",
              [](bool peaks, bool totals) { runtime::reset_pinned_statistics(peaks, totals); }),
          function("empty_pinned_cache", "", [] { runtime::empty_pinned_cache(); }),
          function("use_region", "",
                   [](OptionalText tag, std::optional<int64_t> backup) {
                     return use_region(tag, backup);
                   }),
          function("pause_memory", "",
                   [](OptionalText tag, std::string_view folder) {
                     runtime::pause(std::optional<std::string>(tag), std::string(folder));
                   }),
          function("resume_memory", "",
                   [](OptionalText tag, bool keep_backups) {
                     runtime::resume(std::optional<std::string>(tag), keep_backups);
                   }),
          function("backup_of", "", [](const Tensor& tensor) { return backup_of(tensor); }),
          function("region_margin", "",
                   [] { return runtime::PausableSegments::margin_bytes.load(); }),
          function("set_region_margin", "",
                   [](int64_t bytes) { runtime::PausableSegments::margin_bytes = bytes; }),
      });
}

const Part kDeviceMemory{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
