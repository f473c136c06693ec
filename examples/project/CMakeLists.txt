cmake_minimum_required(VERSION 3.20)
project(Hello CXX)

find_package(Sluice 0.2 REQUIRED)
add_executable(hello hello.cc)
target_link_libraries(hello PRIVATE Sluice::sluice)

option(WITH_CUDA "Compile kernels for the GPU too, with nvcc" OFF)
sluice_kernel_library(softsign_kernels
  SOURCE softsign.h KERNELS acme::Softsign CUDA ${WITH_CUDA})
add_executable(extend extend.cc)
target_link_libraries(extend PRIVATE softsign_kernels)
