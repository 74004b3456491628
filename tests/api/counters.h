#pragma once

namespace treadle::test {

/// How often any library in the process has allocated, or taken a mutex, so far.
int allocations();
int locks();

}  // namespace treadle::test
