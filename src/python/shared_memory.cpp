// Storages over segments: anonymous files in memory, which several processes map.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>

#include "rushlight/python/bind.h"
#include "rushlight/tensor/addresses.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::python {
namespace {

class Segment;

/// The live segments. The interpreter's lock guards them.
struct Registry {
  std::map<uintptr_t, const Segment*> by_address;
  std::map<ino_t, Storage*> by_file;  ///< Those that keep a descriptor.
};

Registry& registry() {
  static auto* const live = new Registry;  // Tensors may outlive statics.
  return *live;
}

[[noreturn]] void fail_with_errno() {
  PyErr_SetFromErrno(PyExc_OSError);
  throw_python_error();
}

struct stat status_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_with_errno();
  return status;
}

/// A mapping of a whole file. It lives as long as the one storage that owns it.
class Segment final : public Shared {
 public:
  Segment(int file, bool keep_descriptor) : status_(status_of(file)) {
    data_ = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (data_ == MAP_FAILED) fail_with_errno();
    if (keep_descriptor) descriptor_ = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (keep_descriptor && descriptor_ < 0) {
      munmap(data_, bytes());
      fail_with_errno();
    }
    registry().by_address[reinterpret_cast<uintptr_t>(data_)] = this;
  }

  ~Segment() override {
    registry().by_address.erase(reinterpret_cast<uintptr_t>(data_));
    munmap(data_, bytes());
    if (descriptor_ < 0) return;
    registry().by_file.erase(status_.st_ino);
    close(descriptor_);
  }

  void set_owner(Storage& storage) {
    owner_ = &storage;
    if (descriptor_ >= 0) registry().by_file[status_.st_ino] = &storage;
  }

  void* data() const { return data_; }
  int64_t bytes() const { return status_.st_size; }
  /// -1 for a mere slice, since the descriptor would give the whole.
  int descriptor_for(const Storage& storage) const { return &storage == owner_ ? descriptor_ : -1; }

 private:
  struct stat status_;
  void* data_ = nullptr;
  int descriptor_ = -1;
  const Storage* owner_ = nullptr;
};

const Segment* segment_of(const Storage& storage) {
  const auto address = reinterpret_cast<uintptr_t>(storage.data());
  const auto after = registry().by_address.upper_bound(address);
  if (!storage.device().is_cpu() || after == registry().by_address.begin()) return nullptr;
  const auto [start, segment] = *std::prev(after);
  return std::cmp_less(address - start, segment->bytes()) ? segment : nullptr;
}

/// A file that is mapped with its descriptor has one storage, so its views share a version.
Ref<Storage> map_segment(int file, bool keep_descriptor) {
  const auto known = registry().by_file.find(status_of(file).st_ino);
  if (known != registry().by_file.end()) return Ref<Storage>::share(known->second);
  const auto segment = make_ref<Segment>(file, keep_descriptor);
  auto storage = make_ref<Storage>(kCPU, segment->data(), segment->bytes(), segment, false);
  segment->set_owner(*storage);
  return storage;
}

/// Views hold the address of their storage, so it is rebuilt where it stands, with the same counts.
void take_memory(Storage& storage, const Ref<Segment>& segment) {
  const uint32_t version = storage.version;
  int64_t other_holders = 0;
  for (; !storage.is_unique(); ++other_holders) storage.release();
  std::destroy_at(&storage);
  std::construct_at(&storage, kCPU, segment->data(), segment->bytes(), segment, false);
  for (; other_holders > 0; --other_holders) storage.retain();
  storage.version = version;
  segment->set_owner(storage);
}

void move_to_segment(Storage& storage, int file) {
  if (!storage.device().is_cpu() || storage.hollow != nullptr || storage.layers != 0) {
    fail("share_memory_: only a CPU tensor outside vmap and forward mode can be shared");
  }
  RunningOp::check_moving(storage, "move a tensor to shared memory");
  if (storage.pins != 0) {
    fail(
        "share_memory_: the tensor's memory cannot move while a NumPy array or another thread uses "
        "it; share the tensor first, or share a clone");
  }
  const auto segment = make_ref<Segment>(file, /*keep_descriptor=*/true);
  if (segment->bytes() != storage.bytes()) {
    fail("cannot move {} bytes to a segment of {}", storage.bytes(), segment->bytes());
  }
  std::memcpy(segment->data(), data_for_use(storage), storage.bytes());
  take_memory(storage, segment);
}

void install(PyObject* module) {
  using Self = const Ref<Storage>&;
  add_functions(
      module,
      {
          function(
              "map_segment", "descriptor keep_descriptor",
              [](int64_t file, bool keep) { return map_segment(static_cast<int>(file), keep); }),
          function("move_to_segment", "",
                   [](Self self, int64_t file) { move_to_segment(*self, static_cast<int>(file)); }),
          function("is_in_segment", "", [](Self self) { return segment_of(*self) != nullptr; }),
          function("segment_descriptor", "",
                   [](Self self) {
                     const Segment* segment = segment_of(*self);
                     return segment != nullptr ? segment->descriptor_for(*self) : -1;
                   }),
          function("is_address_in_use", "", [](Self self) { return self->pins != 0; }),
      });
}

const Part kSharedMemory{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
