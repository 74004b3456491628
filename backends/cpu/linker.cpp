#include "linker.h"

#include <dlfcn.h>
#include <elf.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <map>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/scalar.h"
#include "float_mode.h"

namespace treadle::cpu {
namespace {

constexpr std::size_t kPageBytes = 4096;
/// `jmp *0(%rip)`: it goes to the address after it, which may be further than a call reaches.
constexpr std::string_view kFarJump{"\xFF\x25\0\0\0\0", 6};

float widen_half(_Float16 half) {
  return static_cast<float>(Scalar{DType::f16, std::bit_cast<std::uint16_t>(half)}.to_double());
}

template <class Float>
_Float16 narrow_to_half(Float value) {
  return std::bit_cast<_Float16>(static_cast<std::uint16_t>(Scalar::of(DType::f16, value).bits));
}

std::uint64_t start_flushing() {
  const std::uint64_t mode = float_mode();
  set_float_mode(mode | kFlushToZero);
  return mode;
}

/// What kernels call, and what LLVM does on processors that cannot convert f16.
void* find_function(const std::string& name) {
  if (name == kStartFlushing) return reinterpret_cast<void*>(start_flushing);
  if (name == kStopFlushing) return reinterpret_cast<void*>(set_float_mode);
  if (name == "__extendhfsf2") return reinterpret_cast<void*>(widen_half);
  if (name == "__truncsfhf2") return reinterpret_cast<void*>(narrow_to_half<float>);
  if (name == "__truncdfhf2") return reinterpret_cast<void*>(narrow_to_half<double>);
  // By name, since the host program need not have the maths library among its global symbols.
  static void* const maths = dlopen(LIBM_SO, RTLD_NOW | RTLD_LOCAL);
  void* function = dlsym(maths, name.c_str());
  if (function == nullptr) fail(ErrorKind::device, "a kernel calls ", name, ", which is missing");
  return function;
}

void expect(bool condition) {
  if (!condition) fail(ErrorKind::device, "a kernel's object file is not one that Treadle wrote");
}

std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  expect(offset <= bytes.size() && size <= bytes.size() - offset);
  return bytes.substr(offset, size);
}

template <class Record>
std::vector<Record> records(std::string_view bytes) {
  std::vector<Record> list(bytes.size() / sizeof(Record));
  std::copy_n(bytes.data(), list.size() * sizeof(Record), reinterpret_cast<char*>(list.data()));
  return list;
}

/// An object file's sections end to end. It runs at any page, as all its references are relative.
class Image {
 public:
  explicit Image(std::string_view object) : object_(object) {
    const auto header = records<Elf64_Ehdr>(slice(object, 0, sizeof(Elf64_Ehdr)))[0];
    expect(object.starts_with(ELFMAG) && header.e_type == ET_REL && header.e_machine == EM_X86_64);
    sections_ =
        records<Elf64_Shdr>(slice(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
    for (Elf64_Shdr& section : sections_) {
      if ((section.sh_flags & SHF_ALLOC) != 0) place(section);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols_ = records<Elf64_Sym>(content(section));
      expect(section.sh_link < sections_.size());
      names_ = content(sections_[section.sh_link]);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA) continue;
      for (const Elf64_Rela& relocation : records<Elf64_Rela>(content(section))) {
        relocate(placed(section.sh_info), relocation);
      }
    }
  }

  const std::string& bytes() const { return bytes_; }

  std::uint64_t entry_point() {
    const auto is_entry = [&](const Elf64_Sym& symbol) { return name_of(symbol) == kEntryPoint; };
    const auto entry = std::ranges::find_if(symbols_, is_entry);
    expect(entry != symbols_.end());
    return offset_of(*entry);
  }

 private:
  std::string_view content(const Elf64_Shdr& section) const {
    return slice(object_, section.sh_offset, section.sh_size);
  }

  void place(Elf64_Shdr& section) {
    expect((section.sh_flags & SHF_WRITE) == 0 && section.sh_addralign <= kPageBytes);
    const std::uint64_t alignment = std::max<std::uint64_t>(section.sh_addralign, 64);
    section.sh_addr = (bytes_.size() + alignment - 1) / alignment * alignment;
    bytes_.resize(section.sh_addr);
    bytes_ += content(section);
  }

  const Elf64_Shdr& placed(std::size_t number) const {
    expect(number < sections_.size() && (sections_[number].sh_flags & SHF_ALLOC) != 0);
    return sections_[number];
  }

  std::string_view name_of(const Elf64_Sym& symbol) const {
    expect(symbol.st_name < names_.size());
    return names_.substr(symbol.st_name, names_.find('\0', symbol.st_name) - symbol.st_name);
  }

  /// Where a symbol lies, or for a function from outside, a jump to it.
  std::uint64_t offset_of(const Elf64_Sym& symbol) {
    if (symbol.st_shndx != SHN_UNDEF) return placed(symbol.st_shndx).sh_addr + symbol.st_value;
    const auto [jump, is_new] = jumps_.emplace(name_of(symbol), bytes_.size());
    if (is_new) {
      const void* function = find_function(jump->first);
      bytes_.append(kFarJump).append(reinterpret_cast<const char*>(&function), sizeof function);
    }
    return jump->second;
  }

  void relocate(const Elf64_Shdr& section, const Elf64_Rela& relocation) {
    const std::uint64_t type = ELF64_R_TYPE(relocation.r_info);
    const std::uint64_t symbol = ELF64_R_SYM(relocation.r_info);
    expect((type == R_X86_64_PC32 || type == R_X86_64_PLT32) && symbol < symbols_.size());
    slice(content(section), relocation.r_offset, sizeof(std::uint32_t));
    const std::uint64_t at = section.sh_addr + relocation.r_offset;
    const auto distance =
        static_cast<std::uint32_t>(offset_of(symbols_[symbol]) + relocation.r_addend - at);
    std::memcpy(&bytes_[at], &distance, sizeof distance);
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;  ///< With their offsets in the image as their addresses.
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  std::map<std::string, std::uint64_t> jumps_;
  std::string bytes_;
};

}  // namespace

LinkedKernel::LinkedKernel(std::string_view object) {
  Image image(object);
  const std::uint64_t entry = image.entry_point();
  const std::size_t size = image.bytes().size();
  expect(entry < size);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(ErrorKind::memory, "there is too little memory to load a kernel");
  pages_.reset(static_cast<char*>(pages), [size](char* start) { munmap(start, size); });
  std::ranges::copy(image.bytes(), pages_.get());
  if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) {
    fail(ErrorKind::device, "the system does not let this process run generated code: ",
         std::generic_category().message(errno));
  }
  entry_ = reinterpret_cast<CpuKernel>(pages_.get() + entry);
}

}  // namespace treadle::cpu
