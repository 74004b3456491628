# The examples' kernels beside OpenMP loops, and beside CUDA C++, for which nvcc must be on PATH.
add_library(bench_kernels OBJECT main.cpp)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/examples/offload)
target_compile_options(bench_kernels PRIVATE -O2)
target_link_libraries(bench_kernels PUBLIC treadle)

add_executable(bench_kernels_cpu openmp.cpp)
target_compile_options(bench_kernels_cpu PRIVATE -O3 -march=native -fopenmp)
target_link_libraries(bench_kernels_cpu PRIVATE bench_kernels -fopenmp)

set(baseline ${PROJECT_BINARY_DIR}/lib/libbaseline_cuda.so)
add_custom_command(OUTPUT ${baseline} DEPENDS cuda.cu baseline.h
  COMMAND nvcc -O3 -std=c++17 -arch=sm_90 -shared -Xcompiler -fPIC -o ${baseline}
    ${CMAKE_CURRENT_SOURCE_DIR}/cuda.cu)
add_executable(bench_kernels_cuda ${baseline})
target_link_libraries(bench_kernels_cuda PRIVATE bench_kernels ${baseline})
