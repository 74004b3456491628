#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/target.h"
#include "kernel/ir.h"

/// Kernels whose threads can pause.
///
/// Two things need that. A device may limit how often loops repeat in one dispatch. And a shuffle
/// through workgroup memory needs barriers, which may not stand where only some subgroups come.
///
/// Such a kernel's body is a function, `advance`, that returns at each barrier, each shuffle and
/// each loop whose fuel has run out, and that finds its way back there when it is called again.
/// The entry point calls it in rounds, and has the only real barrier. When a thread's fuel is gone,
/// the workgroup saves its variables and its memory, and the runtime dispatches it again.
namespace treadle::wgsl {

struct Pauses {
  /// The places to come back to are numbered from 1, in the order of the text. These are the ones
  /// within an instruction, its own first. If there are none, it runs without a break.
  struct Places {
    int first = 0;
    int otherwise = 0;  ///< The first in a branch's second block.
    int end = 0;
  };

  std::vector<Places> places;  ///< By instruction, as are the next three.
  /// Whether a result is used after a pause, and so must be a variable that is saved.
  std::vector<bool> kept;
  std::vector<bool> tires;  ///< Whether it is a loop that stops when the fuel is gone.
  /// What one repetition of a loop takes from the fuel.
  std::vector<std::int64_t> costs;
  std::int64_t round_cost = 0;

  bool within(kernel::Id id) const { return places[id].first < places[id].end; }
};

/// Whether the hardware can do a shuffle.
bool is_native(const kernel::Instruction& shuffle, const Target& target);

/// Where the kernel pauses, if it must.
std::optional<Pauses> plan_pauses(const kernel::Kernel& kernel, const Target& target);

/// What `advance` uses, and the body of the entry point. `save` and `restore` move `words` words of
/// each thread's variables, through `put(number, word)` and `got(number)`.
struct Rounds {
  int threads = 1;
  std::int64_t round_cost = 0;
  int max_iterations = 0;
  bool has_memory = false;
  int words = 0;
  std::string save;
  std::string restore;

  std::string declarations() const;
  std::string entry() const;
  /// See `Interface::state_words`.
  std::int64_t state_words() const;
};

}  // namespace treadle::wgsl
