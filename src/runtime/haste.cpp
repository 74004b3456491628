#include "runtime/haste.h"

#include <array>
#include <map>

#include "kernel/sharing.h"
#include "runtime/executable.h"

namespace treadle {
namespace {

/// Unoptimised code does this much in under a millisecond, and optimising it takes five.
constexpr std::int64_t kLittleWork = std::int64_t{4} << 20;
/// One core compiles this many in about half a second.
constexpr std::int64_t kInstructionsPerCore = 16'000;

/// The bytes that it moves and the operations that it does. Nothing tells how long a loop takes.
std::int64_t work_of(const Program& recipe) {
  std::int64_t work = 0;
  for (const Program::Step& step : recipe.steps)
    work += step.form.empty() ? (step.bytes + step.flops).value() : kLittleWork + 1;
  return work;
}

/// Gives the program its own copies of the recipes that have little to do.
std::vector<Program*> copy_light_recipes(Program& program) {
  std::map<const Program*, std::vector<Program::Weight*>> by_recipe;
  std::vector<const Program*> recipes;  // In an order that is the same in every process.
  for (Program::Weight& weight : program.weights) {
    if (weight.recipe && !by_recipe.contains(weight.recipe.get()))
      recipes.push_back(weight.recipe.get());
    by_recipe[weight.recipe.get()].push_back(&weight);
  }
  std::vector<Program*> copies;
  for (const Program* recipe : recipes) {
    if (work_of(*recipe) * std::ssize(by_recipe[recipe]) > kLittleWork) continue;
    const auto copy = std::make_shared<Program>(*recipe);
    for (Program::Weight* weight : by_recipe[recipe]) weight->recipe = copy;
    copies.push_back(copy.get());
  }
  return copies;
}

}  // namespace

Listing print_in_haste(Program& program, const Target& target, bool tuned) {
  if (!tuned) share_kernels(std::array{&program}, {.budget = kInstructionsPerCore * target.cores});
  const std::vector<Program*> recipes = copy_light_recipes(program);
  share_kernels(recipes, {.at_any_price = true});

  std::vector<const kernel::Kernel*> kernels;
  for (const Program* recipe : recipes) {
    for (const kernel::Kernel& kernel : recipe->kernels) kernels.push_back(&kernel);
  }
  Listing listing;
  print_kernels(kernels, target, listing, /*haste=*/true);
  return print_kernels(program, target, std::move(listing));
}

}  // namespace treadle
