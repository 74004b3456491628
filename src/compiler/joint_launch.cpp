#include "compiler/joint_launch.h"

#include <algorithm>
#include <ranges>

#include "compiler/abreast.h"
#include "compiler/attention.h"
#include "compiler/rewrite.h"
#include "kernel/splice.h"

namespace treadle {
namespace {

constexpr int kMostJoined = 16;

/// WebGPU may have to copy the buffers that it has no bindings for.
std::size_t most_joint_buffers(const Target& target) {
  return target.language == Target::Language::wgsl ? 20 : 128;
}

/// Whether `writer` writes what `other` reads or writes.
bool disturbs(const kernel::Launch& writer, const kernel::Launch& other, const Emission& emission,
              const std::function<int(ValueId)>& memory_of) {
  const auto is_value = [&](int tag) { return tag >= 0 && tag < emission.graph.size(); };
  const auto& parts = emission.layouts.embedded();
  const auto lie_apart = [&](ValueId a, ValueId b) {
    return a != b && parts.contains(a) && parts.contains(b) &&
           parts.at(a).whole == parts.at(b).whole;
  };
  return std::ranges::any_of(writer.kernel.memories, [&](const kernel::Memory& memory) {
    if (memory.kind != kernel::Memory::Kind::output) return false;
    const int written = writer.buffers[memory.position];
    return is_value(written) && std::ranges::any_of(other.buffers, [&](int tag) {
             return is_value(tag) && memory_of(tag) == memory_of(written) &&
                    !lie_apart(tag, written);
           });
  });
}

/// Each would get the registers and memory of the other, which only matters to a large launch of
/// another kind.
bool suit(const JointLaunch& first, const JointLaunch& second, const Emission& emission) {
  const Target& target = emission.context.target;
  const kernel::Launch& a = first.kernel.launch;
  const kernel::Launch& b = second.kernel.launch;
  const auto is_plain = [](const EmittedKernel& kernel) {
    return kernel.temporaries.empty() && !kernel.launch.kernel.cooperative;
  };
  const std::int64_t workgroups = emission.graph.guards().example(a.workgroups * a.kernel.parts +
                                                                  b.workgroups * b.kernel.parts);
  const std::int64_t bytes = std::max(a.kernel.workgroup_bytes, b.kernel.workgroup_bytes);
  const std::int64_t residents =
      std::clamp<std::int64_t>(target.workgroup_bytes / (bytes + 1), 2, 4);
  const auto [fewer, more] = std::minmax(a.kernel.parts, b.kernel.parts);
  const bool small = workgroups <= residents * target.cores && (fewer == more || fewer == 1);
  const auto is_sweep = [&](const JointLaunch& launch) {
    return !launch.thin && is_plain_sweep(emission.graph[launch.group.anchor]);
  };
  // The blocks of attention's gradients differ in length, so each launch would end with idle cores.
  const auto is_gradient = [](const JointLaunch& launch) {
    return launch.group.attention && !launch.group.attention->softmax;
  };
  const bool alike = (first.thin && second.thin) || (is_sweep(first) && is_sweep(second)) ||
                     (is_gradient(first) && is_gradient(second));
  return first.count < kMostJoined && (small || (alike && fewer == more)) &&
         a.kernel.threads == b.kernel.threads && is_plain(first.kernel) &&
         is_plain(second.kernel) &&
         a.buffers.size() + b.buffers.size() <= most_joint_buffers(target);
}

}  // namespace

void add_or_join(std::vector<JointLaunch>& launches, JointLaunch next, const Emission& emission,
                 const std::function<int(ValueId)>& memory_of) {
  const Target& target = emission.context.target;
  // PoCL, on which SPIR-V is tested, gets shuffles inside a branch wrong.
  const bool joins = target.is_gpu() && target.language != Target::Language::spirv &&
                     emission.context.options.fuse;
  // The earliest is best, as it leaves the later ones to the kernels that follow from this one.
  // But deep products have waited to run abreast, and each would hold up a launch of shorter ones.
  const bool is_deep = is_deep_product(emission.graph, next.group, emission.context);
  JointLaunch* joint = nullptr;
  for (JointLaunch& other : launches | std::views::reverse) {
    // What passes between the kernels of one group has no value to be known by.
    if (!joins || other.group.anchor == next.group.anchor ||
        disturbs(other.kernel.launch, next.kernel.launch, emission, memory_of) ||
        disturbs(next.kernel.launch, other.kernel.launch, emission, memory_of)) {
      break;
    }
    if (suit(other, next, emission)) joint = &other;
    if (is_deep && joint != nullptr) break;
  }
  if (joint == nullptr) return launches.push_back(std::move(next));
  joint->kernel.absorb(next.kernel);
  kernel::Launch& launch = joint->kernel.launch;
  launch = side_by_side(std::move(launch), std::move(next.kernel.launch));
  std::ranges::copy(next.group.outputs, std::back_inserter(joint->group.outputs));
  joint->thin = joint->thin && next.thin;
  ++joint->count;
}

}  // namespace treadle
