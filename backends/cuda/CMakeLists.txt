# Only CUDA's headers are needed to build. The driver and NVRTC are opened at run time.
find_path(CUDA_HEADERS nvrtc.h PATH_SUFFIXES targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include REQUIRED)

# Tests link this to compile kernels where there is no GPU.
add_library(treadle_nvrtc STATIC compiler.cpp)
target_include_directories(treadle_nvrtc PUBLIC ..)
target_include_directories(treadle_nvrtc SYSTEM PRIVATE ${CUDA_HEADERS})
target_link_libraries(treadle_nvrtc PUBLIC treadle_base ${CMAKE_DL_LIBS})

add_library(treadle_cuda MODULE blas.cpp boxes.cpp device.cpp driver.cpp nccl.cpp queue.cpp
  recording.cpp reservation.cpp)
target_include_directories(treadle_cuda SYSTEM PRIVATE ${CUDA_HEADERS})
target_link_libraries(treadle_cuda PRIVATE treadle_device treadle_nvrtc)
treadle_self_contained(treadle_cuda backends/exports.map)
# From site-packages/treadle/lib to NVIDIA's wheels, and then the toolkit's usual place.
set_target_properties(treadle_cuda PROPERTIES
  INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/nccl/lib;/usr/local/cuda/lib64")
