#include "rushlight/backends/cpu/image.h"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "rushlight/backends/cpu/symbols.h"
#include "rushlight/base/error.h"
#include "rushlight/base/shape.h"

namespace rushlight::backends::cpu {
namespace {

/// Reaches a function at any distance: `jmp *2(%rip)`, and the address that it reads.
struct Stub {
  uint8_t jump[8] = {0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0xcc, 0xcc};
  const void* target = nullptr;
};

class Object {
 public:
  explicit Object(std::string_view bytes) : bytes_(bytes) {
    const auto header = records<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr))[0];
    invariant(header.e_type == ET_REL && header.e_machine == EM_X86_64, "not an x86-64 object");
    sections = records<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (const Elf64_Shdr& section : sections) {
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols = records<Elf64_Sym>(section.sh_offset, section.sh_size);
      names_ = contents(sections.at(section.sh_link));
    }
  }

  template <class Record>
  std::vector<Record> records(size_t offset, size_t size) const {
    std::vector<Record> found(size / sizeof(Record));
    std::memcpy(found.data(), slice(offset, size).data(), found.size() * sizeof(Record));
    return found;
  }

  std::string_view contents(const Elf64_Shdr& section) const {
    return slice(section.sh_offset, section.sh_size);
  }

  std::string_view name(const Elf64_Sym& symbol) const {
    const std::string_view rest = names_.substr(symbol.st_name);
    return rest.substr(0, rest.find('\0'));
  }

  std::vector<Elf64_Shdr> sections;
  std::vector<Elf64_Sym> symbols;

 private:
  std::string_view slice(size_t offset, size_t size) const {
    invariant(offset <= bytes_.size() && size <= bytes_.size() - offset, "an object is cut short");
    return bytes_.substr(offset, size);
  }

  std::string_view bytes_;
  std::string_view names_;
};

bool is_loaded(const Elf64_Shdr& section) {
  return section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0;
}

void relocate(const Elf64_Rela& relocation, char* section, const char* symbol) {
  char* place = section + relocation.r_offset;
  const auto type = ELF64_R_TYPE(relocation.r_info);
  // An external function's stub holds its address, and so serves as its entry in a GOT too.
  const bool indirect =
      type == R_X86_64_GOTPCREL || type == R_X86_64_GOTPCRELX || type == R_X86_64_REX_GOTPCRELX;
  invariant(indirect || type == R_X86_64_PC32 || type == R_X86_64_PLT32,
            "a kernel has an unknown kind of relocation");
  const char* target = indirect ? symbol + offsetof(Stub, target) : symbol;
  const auto distance = static_cast<int32_t>(target - place + relocation.r_addend);
  std::memcpy(place, &distance, sizeof(distance));
}

}  // namespace

Image::Image(std::string_view object, std::string_view entry_name) {
  const Object elf(object);
  std::vector<int64_t> offsets;
  auto size = static_cast<int64_t>(elf.symbols.size() * sizeof(Stub));
  for (const Elf64_Shdr& section : elf.sections) {
    if (is_loaded(section)) size = round_up(size, std::max<int64_t>(section.sh_addralign, 1));
    offsets.push_back(size);
    if (is_loaded(section)) size += static_cast<int64_t>(section.sh_size);
  }
  memory_ = Pages(size);
  char* base = memory_.data();
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (is_loaded(elf.sections[i])) elf.contents(elf.sections[i]).copy(base + offsets[i], size);
  }

  std::vector<char*> addresses;
  for (const Elf64_Sym& symbol : elf.symbols) {
    char* address = base + addresses.size() * sizeof(Stub);
    if (symbol.st_shndx == SHN_UNDEF && symbol.st_name != 0) {
      new (address) Stub{.target = find_symbol(elf.name(symbol))};
    } else if (symbol.st_shndx < offsets.size()) {
      address = base + offsets[symbol.st_shndx] + symbol.st_value;
    }
    addresses.push_back(address);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && elf.name(symbol) == entry_name) {
      entry_ = address;
      entry_bytes_ = symbol.st_size;
    }
  }
  invariant(entry_ != nullptr, "a kernel has no entry");

  for (const Elf64_Shdr& section : elf.sections) {
    if (section.sh_type != SHT_RELA || !is_loaded(elf.sections.at(section.sh_info))) continue;
    for (const auto& relocation : elf.records<Elf64_Rela>(section.sh_offset, section.sh_size)) {
      relocate(relocation, base + offsets[section.sh_info],
               addresses.at(ELF64_R_SYM(relocation.r_info)));
    }
  }
  if (mprotect(base, size, PROT_READ | PROT_EXEC) != 0) {
    fail<OSError>("cannot make a kernel executable: {}", std::strerror(errno));
  }
}

}  // namespace rushlight::backends::cpu
