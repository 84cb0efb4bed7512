#include "rushlight/ops/random/generator.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "rushlight/base/device_types.h"
#include "rushlight/runtime/backend.h"

namespace rushlight {
namespace {

constexpr uint64_t kFirstSeed = 67280421310721;

/// The stored form of a CPU generator.
struct StoredTwister {
  uint64_t seed;
  int32_t left;  ///< One more than the words not yet used.
  int32_t seeded;
  uint64_t next;
  uint64_t words[Twister::kWords];
  double unused_x;
  double spare_normal;
  double unused_rho;
  int32_t has_spare_normal;
  int32_t unused[3];
};
static_assert(sizeof(StoredTwister) == 5056);

template <class Stored>
Tensor to_bytes(const Stored& stored) {
  Tensor bytes = Tensor::empty({sizeof(Stored)}, DType::UInt8, kCPU);
  std::memcpy(bytes.data(), &stored, sizeof(Stored));
  return bytes;
}

template <class Stored>
Stored from_bytes(const Tensor& bytes) {
  if (bytes.dtype() != DType::UInt8 || !bytes.device().is_cpu()) {
    fail<TypeError>("a generator's state must be torch.uint8 on the CPU, but is {} on {}",
                    bytes.dtype(), bytes.device());
  }
  if (bytes.numel() != sizeof(Stored) || !bytes.is_contiguous()) {
    fail("this generator's state is {} contiguous bytes, but got shape {} with strides {}",
         sizeof(Stored), bytes.sizes(), bytes.strides());
  }
  Stored stored{};
  std::memcpy(&stored, bytes.data(), sizeof(Stored));
  return stored;
}

}  // namespace

Generator::Generator(Device device)
    : device_(device), seed_(kFirstSeed), twister_(static_cast<uint32_t>(kFirstSeed)) {
  if (!device.is_cpu() && !is_accelerator(device.type))
    fail("there is no generator for device {}", device);
}

uint64_t Generator::initial_seed() const {
  const std::scoped_lock lock(mutex_);
  return seed_;
}

void Generator::seed(uint64_t seed) {
  const std::scoped_lock lock(mutex_);
  seed_ = seed;
  offset_ = 0;
  twister_ = Twister(static_cast<uint32_t>(seed));
  spare_normal_.reset();
}

uint64_t Generator::seed() {
  uint64_t fresh = 0;
  if (getentropy(&fresh, sizeof(fresh)) != 0) fail<OSError>("the system has no entropy for a seed");
  fresh >>= 11;  // So that a double holds it exactly.
  seed(fresh);
  return fresh;
}

Tensor Generator::state() const {
  const std::scoped_lock lock(mutex_);
  if (!device_.is_cpu()) return to_bytes(Ticket{seed_, offset_});
  StoredTwister stored{.seed = seed_,
                       .left = Twister::kWords + 1 - twister_.used,
                       .seeded = 1,
                       .next = static_cast<uint64_t>(twister_.used % Twister::kWords),
                       .spare_normal = spare_normal_.value_or(0),
                       .has_spare_normal = static_cast<int32_t>(spare_normal_.has_value())};
  std::copy(twister_.words.begin(), twister_.words.end(), stored.words);
  return to_bytes(stored);
}

void Generator::set_state(const Tensor& state) {
  const std::scoped_lock lock(mutex_);
  if (!device_.is_cpu()) {
    const auto stored = from_bytes<Ticket>(state);
    seed_ = stored.seed;
    offset_ = stored.offset;
    return;
  }
  const auto stored = from_bytes<StoredTwister>(state);
  if (stored.seeded == 0 || stored.left < 1 || stored.left > Twister::kWords) {
    fail("these bytes are not the state of a CPU generator");
  }
  seed_ = stored.seed;
  std::copy_n(stored.words, Twister::kWords, twister_.words.begin());
  twister_.used = Twister::kWords + 1 - stored.left;
  spare_normal_ = stored.has_spare_normal != 0 ? std::optional(stored.spare_normal) : std::nullopt;
}

void Generator::draw(uint32_t* to, int64_t count) {
  const std::scoped_lock lock(mutex_);
  twister_.draw(to, count);
}

std::optional<double> Generator::exchange_spare_normal(std::optional<double> spare) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(spare_normal_, spare);
}

Generator::Ticket Generator::take_ticket(uint64_t count) {
  const std::scoped_lock lock(mutex_);
  return {seed_, std::exchange(offset_, offset_ + count * kOffsetStep)};
}

Generator& default_generator(Device device) {
  // The CPU's, then those of the accelerators. They live for good.
  static std::atomic<Generator*> defaults[1 + kAcceleratorSlots];
  device = runtime::resolve(device);
  const int place = accelerator_slot(device);
  if (!device.is_cpu() && place < 0) fail("there is no generator for device {}", device);
  std::atomic<Generator*>& slot = defaults[place + 1];
  Generator* known = slot.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  Ref<Generator> made = make_ref<Generator>(device);
  made->seed();
  return slot.compare_exchange_strong(known, made.get()) ? *made.leak() : *known;
}

Generator& generator_for(Device device, Generator* given) {
  if (given == nullptr) return default_generator(device);
  if (given->device().type != device.type) {
    fail("Expected a '{}' device type for generator but found '{}'", device.type,
         given->device().type);
  }
  return *given;
}

}  // namespace rushlight
