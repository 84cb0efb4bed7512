#include "rushlight/backends/simulator/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "rushlight/backends/simulator/pinned_memory.h"
#include "rushlight/base/error.h"

namespace rushlight::simulator {
namespace {

[[noreturn]] void race(int thread, std::string_view does, uint64_t address, int other,
                       std::string_view did) {
  fail("race in shared memory: thread {} {} byte {}, which {} {} since the last barrier", thread,
       does, address, other < 0 ? "other threads" : format("thread {}", other), did);
}

}  // namespace

void GlobalMemory::add(const void* start, size_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(start);
  ends_[address] = address + bytes;
}

void GlobalMemory::remove(const void* start) {
  ends_.erase(reinterpret_cast<uint64_t>(start));
  recent_start_ = recent_end_ = 0;
}

std::byte* GlobalMemory::check(uint64_t address, uint64_t bytes, uint64_t alignment) {
  if ((address & (alignment - 1)) != 0)
    fail("misaligned access of {} bytes at {:#x}", alignment, address);
  if (address < recent_start_ || address >= recent_end_) {
    auto range = ends_.upper_bound(address);
    if (range != ends_.begin()) std::tie(recent_start_, recent_end_) = *--range;
  }
  if ((address < recent_start_ || address >= recent_end_ || bytes > recent_end_ - address) &&
      !is_pinned(address, bytes)) {
    fail("access of {} bytes at {:#x}, outside the device's memory", bytes, address);
  }
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

SharedMemory::SharedMemory(int64_t bytes, int64_t piece_bytes)
    : bytes_(bytes),
      pieces_(bytes / piece_bytes),
      piece_shift_(std::countr_zero<uint64_t>(piece_bytes)) {}

void SharedMemory::start_block() {
  std::fill(pieces_.begin(), pieces_.end(), Piece{});
  phases_.clear();
}

template <class Visit>
std::byte* SharedMemory::each_piece(uint64_t address, uint64_t bytes, Visit visit) {
  if ((address & (bytes - 1)) != 0)
    fail("misaligned access of {} bytes at byte {} of shared memory", bytes, address);
  if (address + bytes > bytes_.size())
    fail("access at byte {} of {} bytes of shared memory", address, bytes_.size());
  for (uint64_t i = address >> piece_shift_; i < (address + bytes) >> piece_shift_; ++i)
    visit(pieces_[i]);
  return &bytes_[address];
}

void SharedMemory::note_read(Piece& piece, int thread, uint64_t address) const {
  check_arrived(piece, thread, address);
  if (piece.written == 0)
    fail("thread {} reads byte {} of shared memory, which is unwritten", thread, address);
  if (piece.open_write)
    fail("race in shared memory: thread {} reads byte {} during a copy to it", thread, address);
  if (piece.guard == nullptr && piece.written == epoch_ && piece.writer != thread)
    race(thread, "reads", address, piece.writer, "wrote");
  piece.reader =
      piece.read == epoch_ && piece.reader != thread ? kSeveral : static_cast<int16_t>(thread);
  piece.read = epoch_;
}

const std::byte* SharedMemory::read(int thread, uint64_t address, uint64_t bytes) {
  return each_piece(address, bytes, [&](Piece& piece) {
    note_read(piece, thread, address);
    if (piece.guard != nullptr) piece.guard->unfenced |= 1U << (thread / 32);
  });
}

std::byte* SharedMemory::write(int thread, uint64_t address, uint64_t bytes) {
  return each_piece(address, bytes, [&](Piece& piece) {
    if (piece.open_write || piece.open_reads > 0) {
      fail("race in shared memory: thread {} writes byte {} during an asynchronous access", thread,
           address);
    }
    check_arrived(piece, thread, address);
    if (std::exchange(piece.guard, nullptr) == nullptr && piece.written == epoch_ &&
        piece.writer != thread)
      race(thread, "writes", address, piece.writer, "wrote");
    if (piece.read == epoch_ && piece.reader != thread)
      race(thread, "writes", address, piece.reader, "read");
    piece.written = epoch_;
    piece.writer = static_cast<int16_t>(thread);
    piece.fences = fences_[thread / 32];
  });
}

void SharedMemory::fence(int warp) {
  ++fences_[warp];
  for (auto& [barrier, phases] : phases_) phases.unfenced &= ~(1U << warp);
}

const std::byte* SharedMemory::begin_read(int thread, uint64_t address, uint64_t bytes) {
  return each_piece(address, bytes, [&](Piece& piece) {
    note_read(piece, thread, address);
    if (piece.guard == nullptr && piece.fences == fences_[piece.writer / 32]) {
      fail("race in shared memory: thread {} has not fenced its write of byte {}", piece.writer,
           address);
    }
    ++piece.open_reads;
  });
}

void SharedMemory::end_read(int thread, uint64_t address, uint64_t bytes) {
  each_piece(address, bytes, [&](Piece& piece) {
    note_read(piece, thread, address);
    --piece.open_reads;
  });
}

std::byte* SharedMemory::begin_write(int thread, uint64_t address, uint64_t bytes) {
  write(thread, address, bytes);
  return each_piece(address, bytes, [](Piece& piece) { piece.open_write = true; });
}

void SharedMemory::end_write(int thread, uint64_t address, uint64_t bytes) {
  each_piece(address, bytes, [](Piece& piece) { piece.open_write = false; });
  write(thread, address, bytes);
}

void SharedMemory::Phases::try_end() {
  if (arrived < arrivals || bytes != 0) return;
  arrived = 0;
  ++ended;
}

SharedMemory::Phases& SharedMemory::phases_at(uint64_t barrier) {
  const auto found = phases_.find(barrier);
  if (found == phases_.end()) fail("byte {} of shared memory is no phase barrier", barrier);
  return found->second;
}

void SharedMemory::check_arrived(const Piece& piece, int thread, uint64_t address) {
  if (piece.guard != nullptr && piece.guard->seen[thread / 32] <= piece.phase) {
    fail("race in shared memory: thread {} has not waited for the box at byte {}", thread, address);
  }
}

void SharedMemory::init_phases(uint64_t barrier, int64_t arrivals) {
  if (barrier % 8 != 0 || barrier + 8 > bytes_.size())
    fail("a phase barrier cannot be at byte {} of shared memory", barrier);
  phases_[barrier] = {arrivals};
}

void SharedMemory::arrive(uint64_t barrier, int64_t bytes) {
  Phases& phases = phases_at(barrier);
  if (++phases.arrived > phases.arrivals)
    fail("too many arrivals at byte {} of shared memory", barrier);
  phases.bytes += bytes;
  phases.try_end();
}

bool SharedMemory::try_wait(int warp, uint64_t barrier, uint64_t parity) {
  Phases& phases = phases_at(barrier);
  if (phases.ended % 2 == parity) return false;
  phases.seen[warp] = phases.ended;
  return true;
}

std::byte* SharedMemory::deliver(uint64_t barrier, uint64_t address, uint64_t bytes) {
  Phases& phases = phases_at(barrier);
  std::byte* to = each_piece(address, bytes, [&](Piece& piece) {
    if (piece.open_write || piece.open_reads > 0 || (piece.guard == nullptr && piece.written != 0))
      fail("race in shared memory: a box arrives at byte {}, which is in use", address);
    if (piece.guard != nullptr && piece.guard->unfenced != 0)
      fail("race in shared memory: a box arrives at byte {}, whose readers have not fenced",
           address);
    piece = {&phases, phases.ended, epoch_};
  });
  phases.bytes -= static_cast<int64_t>(bytes);
  phases.try_end();
  return to;
}

}  // namespace rushlight::simulator
