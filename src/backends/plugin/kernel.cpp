#include "rushlight/backends/plugin/kernel.h"

#include <algorithm>
#include <cstring>

#include "rushlight/backends/plugin/forms.h"
#include "rushlight/base/blocking.h"
#include "rushlight/runtime/kernel_cache.h"

namespace rushlight::plugin {
namespace {

using Books = PluginDevice::Books;

/// A cache entry holds this, and then the plug-in's binary.
struct Header {
  int64_t threads;
  int64_t shared_bytes;
  int64_t scratch_bytes;
};

ir::Slot slot_of(const void* address) { return reinterpret_cast<uintptr_t>(address); }

std::string compile(PluginDevice& device, const ir::Function& function) {
  Listing listing(function.name);
  const auto [kernel, scratch_bytes] = lower(listing, function, device.info());
  const Header header{kernel.threads, kernel.shared_bytes, scratch_bytes};
  std::string entry(reinterpret_cast<const char*>(&header), sizeof(header));
  const auto write = [](void* sink, const void* bytes, size_t count) {
    static_cast<std::string*>(sink)->append(static_cast<const char*>(bytes), count);
  };
  const Library& library = device.library();
  library.check(library.calls().compile(device.handle(), &kernel, write, &entry),
                "compiling kernel '{}'", function.name);
  return entry;
}

class Kernel final : public runtime::Executable {
 public:
  Kernel(PluginDevice& device, const ir::Function& function, const std::string& entry)
      : device_(device), name_(function.name), parameters_(function.body.arguments.size()) {
    std::memcpy(&header_, entry.data(), sizeof(Header));
    const std::string binary = entry.substr(sizeof(Header));
    const Library& library = device.library();
    library.check(library.calls().load(device.handle(), binary.data(), binary.size(), &handle_),
                  "loading kernel '{}'", name_);
    if (const auto assertions = ir::assertions(function); !assertions.empty())
      first_assertion_ = device.register_assertions(assertions);
  }

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return;
    if (std::max({grid.x, grid.y, grid.z}) > INT32_MAX) {
      fail("kernel '{}' has the grid ({}, {}, {}), but each size must be below 2^31", name_, grid.x,
           grid.y, grid.z);
    }
    device_.submit([&](Handle stream) {
      SmallVector<ir::Slot, 64> slots = List<ir::Slot>(arguments, parameters_);
      Shape groups{grid.x, grid.y, grid.z};
      if (first_assertion_) {
        const ir::Slot books = slot_of(device_.books(stream, true));
        slots.append({books + offsetof(Books, claim), books + offsetof(Books, fault),
                      static_cast<ir::Slot>(*first_assertion_)});
      }
      if (is_serial(device_.info())) {
        const int64_t workers = std::min(checked_product(groups), device_.chip().processors);
        slots.append({slot_of(device_.books(stream, false)) + offsetof(Books, tickets),
                      slot_of(device_.scratch(stream, workers * header_.scratch_bytes)),
                      static_cast<ir::Slot>(header_.scratch_bytes)});
        for (const int64_t size : groups) slots.push_back(size);
        groups = {workers, 1, 1};
      }
      const Library& library = device_.library();
      library.check(library.calls().launch(device_.handle(), stream, handle_, groups.data(),
                                           static_cast<int32_t>(header_.threads), slots.data(),
                                           static_cast<int32_t>(slots.size())),
                    "launching kernel '{}'", name_);
    });
  }

  runtime::Resources resources() const override { return {header_.shared_bytes}; }

 private:
  PluginDevice& device_;
  std::string name_;
  size_t parameters_;
  Header header_{};
  void* handle_ = nullptr;
  std::optional<int64_t> first_assertion_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load_kernel(PluginDevice& device,
                                                 const ir::Function& function) {
  ir::walk(function.body, [&](const ir::Instruction& op) {
    if (op.opcode == ir::Opcode::InlineAsm || op.opcode == ir::Opcode::Print)
      ir::refuse(op, format("the device '{}'", device.device().type));
  });
  const BlockingScope blocking;
  const RushlightDeviceInfo& info = device.info();
  const std::string target =
      format("{} {} {} {} {} {} {}", device.device().type, device.chip().architecture, info.form,
             info.group_size, info.warp_size, info.shared_bytes, std::string_view(info.compiler));
  return std::make_unique<Kernel>(device, function, runtime::cached_binary(function, target, [&] {
                                    return compile(device, function);
                                  }));
}

}  // namespace rushlight::plugin
