#include "api/build_id.h"

#include <elf.h>

#include <cstring>
#include <span>

/// The linker's name for the start of the file that this code is linked into.
// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming,*-c-arrays)
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace treadle {

std::string_view build_id() {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(__ehdr_start);
  const std::span segments(reinterpret_cast<const Elf64_Phdr*>(__ehdr_start + header.e_phoff),
                           header.e_phnum);
  const char* base = __ehdr_start;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) base -= segment.p_vaddr;
  }
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_align != 4) continue;
    const auto padded = [](std::size_t size) { return (size + 3) / 4 * 4; };
    for (std::string_view notes(base + segment.p_vaddr, segment.p_memsz); !notes.empty();) {
      Elf64_Nhdr note{};
      std::memcpy(&note, notes.data(), sizeof note);
      notes.remove_prefix(sizeof note + padded(note.n_namesz));
      if (note.n_type == NT_GNU_BUILD_ID) return notes.substr(0, note.n_descsz);
      notes.remove_prefix(padded(note.n_descsz));
    }
  }
  return {};
}

}  // namespace treadle
