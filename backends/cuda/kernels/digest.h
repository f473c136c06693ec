// A name for a text that is the same in every process, which Abseil's hashes
// are not. Whoever finds two equal digests still compares the texts.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_DIGEST_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_DIGEST_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace sluice::cuda {

// 64-bit FNV-1a, as 16 hexadecimal digits.
inline std::string Digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_DIGEST_H_
