// The numbers in a kernel's text that depend on the sizes of its tensors.
//
// Printers get the text for each such number from here. For a program of one
// size that is a literal. Where sizes vary it is a mark, which ends up as a
// parameter, so that one kernel serves many sizes. A parameter has the type
// that the literal would have, and the arithmetic is the same either way.
//
// Equal numbers get different marks, since they may be equal by chance. The
// copies of one mark share a parameter.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SIZES_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SIZES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ir/dtype.h"

namespace sluice::cuda {

class Sizes {
 public:
  explicit Sizes(bool vary) : vary_(vary) {}

  // If so, a printer takes no short cut for a size that happens to suit it.
  bool vary() const { return vary_; }

  // An i32 if it fits, and otherwise an i64.
  std::string Of(int64_t value);
  // An i64.
  std::string Wide(int64_t value);
  // Stands to the right of `/` or `%`, with an unsigned value to the left.
  std::string Divisor(int64_t value);
  // As Literal.
  std::string Constant(DType dtype, uint64_t bits);

  // The count to choose a layout for. Where sizes vary, it is rounded up to 8,
  // to 32 or to a larger power of two, which leaves few layouts.
  int64_t Coarse(int64_t count) const;

  // Replaces the marks in `body`. Each adds a declaration to `parameters` and
  // its bits to `values`, until there are kMaxParameters. The rest become
  // literals after all.
  std::string Bind(std::string_view body, std::vector<std::string>& parameters,
                   std::vector<uint64_t>& values) const;

 private:
  struct Number {
    std::string_view type;
    uint64_t bits = 0;
    std::string literal;
  };

  std::string Mark(Number number);

  bool vary_;
  std::vector<Number> marked_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SIZES_H_
