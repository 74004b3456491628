# What find_package(treadle) reads.
include("${CMAKE_CURRENT_LIST_DIR}/treadle-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/embed.cmake")
