#include "api/bound_run.h"

#include <algorithm>
#include <list>

#include "api/axis_parts.h"
#include "api/resident.h"
#include "base/error.h"

namespace treadle {
namespace {

std::vector<Resident> residents(std::span<const Binding> bindings, std::string_view kind) {
  std::vector<Resident> found;
  found.reserve(bindings.size());
  for (const auto& [name, memory] : bindings) {
    // The name is spelled out only for the error.
    found.push_back(resident(memory, memory.has_buffer() ? "" : cat(kind, " \"", name, '"')));
    found.back().join();
  }
  return found;
}

/// Refuses now what a reorder would refuse only after the run.
void check_outputs(std::span<const Binding> bindings, std::span<const Resident> outputs) {
  if (outputs.empty()) fail(ErrorKind::argument, "a run into memory objects needs an output");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_writable(*outputs[i].descriptor)) {
      fail(ErrorKind::argument, "output \"", bindings[i].name, "\" is bound to ",
           *outputs[i].descriptor, ", whose elements may overlap");
    }
    for (std::size_t j = 0; j < i; ++j) {
      if (!overlap(outputs[i], outputs[j])) continue;
      fail(ErrorKind::argument, "outputs \"", bindings[j].name, "\" and \"", bindings[i].name,
           "\" overlap. Give each its own memory");
    }
  }
}

}  // namespace

void run_bound(Worker& worker, const NamedDevice& device, std::span<const Binding> inputs,
               std::span<const Binding> outputs) {
  const Place& place = place_named(device.name);
  std::list<Descriptor> layouts;
  const auto stand_in = [&](const Resident& memory) {
    const Descriptor& given = *memory.descriptor;
    return allocate_resident(layouts.emplace_back(given.dims(), given.dtype()), place);
  };

  std::vector<Resident> read = residents(inputs, "input");
  const std::vector<Resident> wanted = residents(outputs, "output");
  check_outputs(outputs, wanted);
  std::vector<Feed> feeds;
  for (std::size_t i = 0; i < read.size(); ++i) {
    // The worker has its own, lasting copies for what lies on the host.
    if (!read[i].descriptor->is_row_major() || (read[i].place != &place && !read[i].on_host())) {
      const Resident given = std::exchange(read[i], stand_in(read[i]));
      transfer(given, read[i]);
    }
    const Descriptor& layout = *read[i].descriptor;
    feeds.push_back(
        {inputs[i].name, {layout.dtype(), layout.dims(), read[i].data(), read[i].place->name}});
  }

  std::vector<std::string> names;
  for (const Binding& output : outputs) names.emplace_back(output.name);
  std::vector<Resident> written = wanted;
  worker.run(feeds, names, [&](int i, const Instance::Output& result) {
    const Descriptor& layout = *wanted[i].descriptor;
    if (layout.dtype() != result.dtype || layout.dims() != result.sizes) {
      fail(ErrorKind::argument, "output \"", names[i], "\" is ", result.dtype, ' ', result.sizes,
           ", but is bound to ", layout);
    }
    const auto meets = [&](const Resident& input) { return overlap(input, wanted[i]); };
    if (!layout.is_row_major() || wanted[i].place != &place || std::ranges::any_of(read, meets)) {
      written[i] = stand_in(wanted[i]);
    }
    return written[i].data();
  });

  if (layouts.empty()) return;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (written[i].data() != wanted[i].data()) transfer(written[i], wanted[i]);
  }
  device.device->synchronize();
}

}  // namespace treadle
