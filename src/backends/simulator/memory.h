#pragma once

// The simulator's two memories. They refuse any access that a GPU might get wrong.

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace rushlight::simulator {

/// The host memory that stands in for the device's.
class GlobalMemory {
 public:
  void add(const void* start, size_t bytes);
  void remove(const void* start);

  /// Raises unless the bytes lie within one range that was added, and start at a multiple of
  /// `alignment`.
  std::byte* check(uint64_t address, uint64_t bytes, uint64_t alignment);

 private:
  std::map<uint64_t, uint64_t> ends_;
  uint64_t recent_start_ = 0;
  uint64_t recent_end_ = 0;
};

/// Remembers who last wrote and read each piece, and raises if two threads conflict without a
/// barrier between them, in whichever order they happened to run.
class SharedMemory {
 public:
  /// No access may be narrower than `piece_bytes`.
  SharedMemory(int64_t bytes, int64_t piece_bytes);

  void start_block();
  void barrier() { ++epoch_; }

  const std::byte* read(int thread, uint64_t address, uint64_t bytes);
  std::byte* write(int thread, uint64_t address, uint64_t bytes);

  /// Orders what `warp` has read and written before later accesses of the copy engine and of a
  /// GroupMma. A barrier alone does not.
  void fence(int warp);

  /// Asynchronous accesses last from `begin` to `end`, across barriers.
  const std::byte* begin_read(int thread, uint64_t address, uint64_t bytes);
  void end_read(int thread, uint64_t address, uint64_t bytes);
  std::byte* begin_write(int thread, uint64_t address, uint64_t bytes);
  void end_write(int thread, uint64_t address, uint64_t bytes);

  /// Phase barriers, by their addresses.
  void init_phases(uint64_t barrier, int64_t arrivals);
  void arrive(uint64_t barrier, int64_t bytes);
  /// Whether `warp` may go on.
  bool try_wait(int warp, uint64_t barrier, uint64_t parity);
  /// A write of the copy engine. A warp must see the open phase of `barrier` end before it touches
  /// these bytes.
  std::byte* deliver(uint64_t barrier, uint64_t address, uint64_t bytes);

 private:
  static constexpr int16_t kSeveral = -1;

  struct Phases {
    int64_t arrivals = 0;
    int64_t arrived = 0;
    int64_t bytes = 0;  ///< Announced, less delivered.
    uint32_t ended = 0;
    std::array<uint32_t, 32> seen{};  ///< How many each warp knows to have ended.
    uint32_t unfenced = 0;  ///< A bit for each warp that has read its boxes since its last fence.

    void try_end();
  };

  struct Piece {
    Phases* guard = nullptr;  ///< If the engine wrote last.
    uint32_t phase = 0;
    uint32_t written = 0;  ///< The epoch of the last write; 0 for none.
    uint32_t read = 0;
    uint32_t fences = 0;  ///< How many the writer's warp had passed.
    int16_t writer = 0;
    int16_t reader = 0;
    int16_t open_reads = 0;
    bool open_write = false;
  };

  template <class Visit>
  std::byte* each_piece(uint64_t address, uint64_t bytes, Visit visit);

  void note_read(Piece& piece, int thread, uint64_t address) const;
  Phases& phases_at(uint64_t barrier);
  static void check_arrived(const Piece& piece, int thread, uint64_t address);

  std::map<uint64_t, Phases> phases_;
  std::vector<std::byte> bytes_;
  std::vector<Piece> pieces_;
  std::array<uint32_t, 32> fences_{};  ///< How many each warp has passed.
  int piece_shift_;
  uint32_t epoch_ = 1;  ///< Counts barriers.
};

}  // namespace rushlight::simulator
