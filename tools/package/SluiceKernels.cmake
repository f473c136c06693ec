# Compiles users' kernels, as the Bazel macro of this name does.
#
#   sluice_kernel_library(NAME SOURCE header.h KERNELS heat::Diffuse...
#                         [CUDA ON] [NVCC_OPTIONS ...])
#
# NAME is a static library, whose header NAME.h declares a getter for each
# kernel: `sluice::Kernel heat::DiffuseKernel()`. Both compilers take the
# include folders and definitions that the target is given.

function(sluice_kernel_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;CUDA" "KERNELS;NVCC_OPTIONS")
  if(NOT arg_SOURCE OR NOT arg_KERNELS OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: sluice_kernel_library(NAME SOURCE header.h "
      "KERNELS function... [CUDA ON] [NVCC_OPTIONS ...])")
  endif()
  get_filename_component(source "${arg_SOURCE}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.sluice")
  set(fatbin "${folder}/${name}.fatbin")

  set(header "#pragma once\n#include \"sluice/backends/kernel/kernel.h\"\n")
  set(host "#include \"${name}.h\"\n#include \"sluice/backends/kernel/code.h\"\n")
  set(device "#include \"sluice/backends/kernel/loops.h\"\n")
  string(APPEND host "#include \"${source}\"\n")
  string(APPEND device "#include \"${source}\"\n")
  set(image nullptr)
  if(arg_CUDA)
    string(MAKE_C_IDENTIFIER "sluice_image_${name}" image)
    string(APPEND host "
extern \"C\" const char ${image}[];
asm(R\"(
  .pushsection .rodata
  .balign 16
  .globl ${image}
  .hidden ${image}
${image}:
  .incbin \"${fatbin}\"
  .popsection)\");
")
  endif()

  set(index 0)
  foreach(kernel IN LISTS arg_KERNELS)
    if(NOT kernel MATCHES "^([A-Za-z_][A-Za-z0-9_]*::)*[A-Za-z_][A-Za-z0-9_]*$")
      message(FATAL_ERROR
        "\"${kernel}\" is not the name of a function, such as heat::Diffuse")
    endif()
    if(kernel MATCHES "^(.*)::(.*)$")
      string(APPEND header
        "namespace ${CMAKE_MATCH_1} { ::sluice::Kernel ${CMAKE_MATCH_2}Kernel(); }\n")
    else()
      string(APPEND header "::sluice::Kernel ${kernel}Kernel();\n")
    endif()
    string(REPLACE "::" "_" entry "${kernel}_${index}")
    math(EXPR index "${index} + 1")
    string(APPEND host "
auto ${kernel}Kernel() -> ::sluice::Kernel {
  static constexpr auto kCode = ::sluice::internal::DescribeKernel<::${kernel}>(
      \"${kernel}\", ${image}, \"${entry}\");
  return ::sluice::Kernel(kCode);
}
")
    # The bound lets a launch have any block size, whatever registers it needs.
    string(APPEND device "
extern \"C\" __global__ void __launch_bounds__(1024) ${entry}(
    const ::sluice::internal::BodyLoops<::${kernel}>::Words launch) {
  ::sluice::internal::BodyLoops<::${kernel}>::RunThread(
      launch.words, {blockIdx.x, gridDim.x, threadIdx.x, blockDim.x});
}
")
  endforeach()
  file(GENERATE OUTPUT "${folder}/${name}.h" CONTENT "${header}")
  file(GENERATE OUTPUT "${folder}/${name}.cpp" CONTENT "${host}")

  add_library(${name} STATIC "${folder}/${name}.cpp")
  target_include_directories(${name} PUBLIC "${folder}")
  target_link_libraries(${name} PUBLIC Sluice::sluice)
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  if(NOT arg_CUDA)
    return()
  endif()

  find_program(SLUICE_NVCC nvcc HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT SLUICE_NVCC)
    message(FATAL_ERROR "${name} needs nvcc: put it on PATH, or set SLUICE_NVCC")
  endif()
  file(GENERATE OUTPUT "${folder}/${name}.cu" CONTENT "${device}")
  set(includes "$<TARGET_PROPERTY:${name},INCLUDE_DIRECTORIES>")
  set(definitions "$<TARGET_PROPERTY:${name},COMPILE_DEFINITIONS>")
  # Machine code for each generation of GPU, and PTX for later ones. Multiplies
  # stay apart from adds, as on the CPU.
  add_custom_command(OUTPUT "${fatbin}"
    COMMAND "${SLUICE_NVCC}" --fatbin --std=c++20 --fmad=false
      --expt-relaxed-constexpr --generate-code
      "arch=compute_75,code=[sm_75,sm_80,sm_90,sm_100,sm_120,compute_75]"
      "-I$<JOIN:${includes},;-I>"
      "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>"
      ${arg_NVCC_OPTIONS} -MD -MF "${fatbin}.d" -o "${fatbin}" "${folder}/${name}.cu"
    DEPENDS "${folder}/${name}.cu" "${source}"
    DEPFILE "${fatbin}.d"
    COMMENT "Compiling ${arg_SOURCE} for CUDA"
    COMMAND_EXPAND_LISTS VERBATIM)
  set_source_files_properties("${folder}/${name}.cpp" PROPERTIES OBJECT_DEPENDS "${fatbin}")
endfunction()
