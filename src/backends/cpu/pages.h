#pragma once

#include <cstddef>

namespace rushlight::backends::cpu {

/// Zeroed, page-aligned memory from the system, or null. Large blocks ask for huge pages.
void* map_pages(size_t bytes);
void unmap_pages(void* memory, size_t bytes) noexcept;

}  // namespace rushlight::backends::cpu
