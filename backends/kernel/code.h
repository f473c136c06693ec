// What the generated code says about a kernel. It is all constant data.

#ifndef SLUICE_BACKENDS_KERNEL_CODE_H_
#define SLUICE_BACKENDS_KERNEL_CODE_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "sluice/backends/kernel/loops.h"
#include "sluice/ir/dtype.h"

namespace sluice::internal {

struct KernelParameter {
  DType dtype;
  int rank;
  bool writes;
};

struct KernelCode {
  std::string_view name;
  int rank;  // Of its launches.
  std::span<const KernelParameter> parameters;
  // As BodyLoops::RunRange.
  void (*run_range)(const int64_t* words, int64_t begin, int64_t end);
  // A fatbin, and its function that takes BodyLoops::Words. Null if the kernel
  // was built for the CPU alone.
  const void* cuda_image;
  const char* cuda_entry;
};

template <typename... Parameters>
struct KernelParameters {
  static constexpr std::array<KernelParameter, sizeof...(Parameters)> kList = {
      KernelParameter{
          kDTypeOf<std::remove_const_t<typename Parameters::Element>>,
          Parameters::kRank,
          !std::is_const_v<typename Parameters::Element>}...};
};

template <auto kBody>
constexpr KernelCode DescribeKernel(std::string_view name,
                                    const void* cuda_image,
                                    const char* cuda_entry) {
  using Loops = BodyLoops<kBody>;
  return {name,
          Loops::kRank,
          Loops::template ParameterList<KernelParameters>::kList,
          Loops::RunRange,
          cuda_image,
          cuda_entry};
}

}  // namespace sluice::internal

#endif  // SLUICE_BACKENDS_KERNEL_CODE_H_
