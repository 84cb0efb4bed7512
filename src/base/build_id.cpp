#include "rushlight/base/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstring>

#include "rushlight/base/format.h"
#include "rushlight/base/shape.h"

namespace rushlight {
namespace {

struct Search {
  uintptr_t address;
  std::string id;
};

std::string id_in_notes(std::string_view notes, int64_t alignment) {
  ElfW(Nhdr) header;
  while (notes.size() >= sizeof(header)) {
    std::memcpy(&header, notes.data(), sizeof(header));
    const int64_t start = round_up(int64_t{sizeof(header)} + header.n_namesz, alignment);
    const auto end = static_cast<size_t>(round_up(start + header.n_descsz, alignment));
    if (end > notes.size()) break;
    if (header.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(header)).starts_with("GNU")) {
      std::string id;
      for (const char byte : notes.substr(start, header.n_descsz)) {
        id += format("{:02x}", static_cast<uint8_t>(byte));
      }
      return id;
    }
    notes.remove_prefix(end);
  }
  return {};
}

int search_object(dl_phdr_info* object, size_t /*size*/, void* state) {
  Search& search = *static_cast<Search*>(state);
  const List<ElfW(Phdr)> segments(object->dlpi_phdr, object->dlpi_phnum);
  const bool found = std::any_of(segments.begin(), segments.end(), [&](const auto& segment) {
    return segment.p_type == PT_LOAD &&
           search.address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  });
  if (!found) return 0;
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE || !search.id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    search.id = id_in_notes({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

}  // namespace

std::string build_id(const void* address) {
  Search search{reinterpret_cast<uintptr_t>(address)};
  dl_iterate_phdr(search_object, &search);
  return search.id;
}

}  // namespace rushlight
