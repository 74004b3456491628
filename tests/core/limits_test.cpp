#include "base/limits.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "base/host_memory.h"
#include "base/text.h"

namespace treadle {
namespace {

using Files = std::map<std::string, std::string>;

/// The room under each limit, on a system that has these files.
std::vector<std::int64_t> rooms(const Files& files) {
  const std::string root = cat(testing::TempDir(), "treadle-limits-", getpid());
  for (const auto& [name, content] : files) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content;
  }
  std::vector<std::int64_t> found;
  for (const MemoryLimit& limit : find_memory_limits(root)) found.push_back(limit.room());
  std::filesystem::remove_all(root);
  return found;
}

TEST(Limits, EachGroupAboveTheProcessCountsButItsFileCacheDoesNot) {
  const Files files{{"/proc/self/cgroup", "0::/pod/box/job\n"},
                    {"/sys/fs/cgroup/pod/box/job/memory.max", "max\n"},
                    {"/sys/fs/cgroup/pod/box/memory.max", "9000\n"},
                    {"/sys/fs/cgroup/pod/box/memory.stat", "anon_thp 7\nanon 1000\nfile 6000\n"},
                    {"/sys/fs/cgroup/pod/memory.max", "10000\n"},
                    {"/sys/fs/cgroup/pod/memory.stat", "anon 5000\nshmem 500\n"}};
  EXPECT_EQ(rooms(files), std::vector<std::int64_t>({8000, 4500}));
}

TEST(Limits, AContainerInTheOldHierarchySeesItsGroupAtTheTop) {
  Files files{{"/proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"},
              {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"},
              {"/sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 2000\n"}};
  EXPECT_EQ(rooms(files), std::vector<std::int64_t>({7000}));
  files["/sys/fs/cgroup/memory/memory.limit_in_bytes"] = "9223372036854771712\n";
  EXPECT_TRUE(rooms(files).empty());
}

}  // namespace
}  // namespace treadle
