#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "formats/file.h"
#include "treadle/error.h"

namespace treadle::fuzz {

/// Runs `work` on the bytes. It may refuse them, but an internal error is a finding, as is any
/// other exception: the first does not tell the user what is wrong, and callers do not expect the
/// second.
template <class Work>
void survive(std::span<const std::uint8_t> bytes, const Work& work) {
  try {
    work(std::make_shared<const formats::File>(std::as_bytes(bytes)));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
  }
}

/// Reads each byte, so that ASan sees any that lies outside its memory.
inline void touch(std::span<const std::byte> bytes) {
  for (const volatile std::byte& byte : bytes) {
    [[maybe_unused]] const std::byte read = byte;
  }
}

}  // namespace treadle::fuzz
