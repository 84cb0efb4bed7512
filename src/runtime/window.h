#pragma once

// Memory that several processes of one host map. It has no name in any file system, so nothing is
// left behind however they end. It comes straight from the system or the driver, not from a cache.

#include <array>
#include <chrono>
#include <cstdint>

#include "rushlight/base/device.h"
#include "rushlight/base/mapped_file.h"

namespace rushlight::runtime {

/// What another process needs to open a window, for as long as its creator keeps that.
struct Ticket {
  using Key = std::array<int64_t, 8>;

  int64_t bytes = 0;
  Key key{};
};

/// Those who open a GPU's window should let go of it before its creator does.
class Window : public Shared {
 public:
  void* data() const { return data_; }
  const Ticket& ticket() const { return ticket_; }

 protected:
  void* data_ = nullptr;
  Ticket ticket_;
};

/// A file in memory, which others reach through the creator's descriptor.
class HostWindow : public Window {
 public:
  explicit HostWindow(int64_t bytes);
  explicit HostWindow(const Ticket& ticket);
  ~HostWindow() override;

 private:
  int descriptor_ = -1;
  Ref<MappedFile> file_;
};

/// What a Backend also derives from if processes can share its memory.
class WindowSource {
 public:
  virtual ~WindowSource() = default;

  virtual Ref<Window> create_window(int64_t bytes) = 0;
  virtual Ref<Window> open_window(const Ticket& ticket) = 0;
};

// These take a resolved device, and raise with the reason if the system or the driver refuses.
Ref<Window> create_window(Device device, int64_t bytes);
/// The ticket must be another process's.
Ref<Window> open_window(Device device, const Ticket& ticket);

/// Sets a counter in a window of the host. Whoever then finds the value also sees earlier writes.
void raise_counter(int64_t& counter, int64_t value);
/// Whether the counter is at least `value`, or gets there within `patience`.
bool await_counter(int64_t& counter, int64_t value, std::chrono::nanoseconds patience);

}  // namespace rushlight::runtime
