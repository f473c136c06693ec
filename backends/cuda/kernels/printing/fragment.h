// Prints a fused step's instructions for the elements that one thread holds.
//
// Those are `slots` packs, numbered `u`, of `width` lanes, numbered `k`. A
// value is a register array with a subscript for each of the two along which it
// varies. Values are printed on demand, once each. The main loads come first
// and the stores last, so that many accesses are in flight at a time even
// though a store may alias a load.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_FRAGMENT_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_FRAGMENT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"

namespace sluice::cuda {

// Copying one saves what has been printed, for a scope that will end.
class Fragment {
 public:
  struct Layout {
    int lane_axis = kNoAxis;
    int width = 1;
    uint64_t slot_axes = 0;  // A mask.
    int slots = 1;
    // Declares the coordinates along `slot_axes`, given `u`. The kernel
    // declares the others.
    std::string locate;
  };

  Fragment(const Accesses& accesses, Sizes& sizes, Layout layout);

  // Precedes the first use of anything that varies along the slot axes.
  std::string Begin() const;

  // Computes `values` and what they need, except whatever varies along
  // `skipped_axes`. The reductions among that must have been declared.
  std::string Compute(const std::vector<int32_t>& values,
                      uint64_t skipped_axes = 0);

  // The values that Store needs.
  std::vector<int32_t> Results() const;
  // Writes the results where `guard` holds. `shift` is appended to the
  // pointers.
  std::string Store(std::string_view guard, std::string_view shift = "") const;

  // Declares a value that the kernel will compute itself.
  std::string Declare(int32_t value);
  // Takes a value from `expression` instead of its instruction.
  void Override(int32_t value, std::string expression);

  // The value in slot `u` and lane `k`.
  std::string Name(int32_t value) const;
  bool HasLanes(int32_t value) const;
  std::string EachSlot(std::string_view body) const;
  std::string EachLane(std::string_view body) const;

 private:
  bool HasSlots(int32_t value) const;
  bool IsPackLoad(int32_t value) const;
  std::string PackName(int32_t value) const;
  std::string Location(int32_t load, int lane_axis) const;
  std::string Expression(int32_t value) const;
  std::string Assign(const std::vector<int32_t>& values) const;

  const Accesses& accesses_;
  const lowering::FusedStep& step_;
  Sizes& sizes_;
  Layout layout_;
  std::vector<bool> declared_;
  absl::flat_hash_map<int32_t, std::string> overrides_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_FRAGMENT_H_
