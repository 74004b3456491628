#pragma once

#include <map>
#include <string>
#include <vector>

#include "arrays.h"
#include "options.h"
#include "treadle/compiled_file.h"

namespace treadle::cli {

/// The size of each dynamic dimension: what --dim or --shape says, and otherwise 1.
std::map<std::string, std::int64_t> choose_sizes(const Session& session, const Options& options);

/// The file or folder in an argument of --input.
std::string path_of_input(const std::string& argument);

/// The arrays that --input names, or with none named, seeded random ones.
std::vector<NamedTensor> make_inputs(const Session& session, const Options& options);

/// What --dim, --shape and --input say. The second mention of a name belongs to a second workload,
/// and so on; a name with fewer mentions keeps its last.
std::vector<Workload> workloads_of(const Options& options);

std::vector<Feed> feeds_of(const std::vector<NamedTensor>& tensors);

}  // namespace treadle::cli
