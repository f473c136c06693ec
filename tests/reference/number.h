// One element of any dtype, and what the scalar functions do to it.
//
// A long double holds every integer and float of every dtype exactly, so the
// reference needs no code for each dtype.

#ifndef SLUICE_TESTS_REFERENCE_NUMBER_H_
#define SLUICE_TESTS_REFERENCE_NUMBER_H_

#include <limits>

#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::reference {

using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

Number LoadNumber(DType dtype, const void* address);
// `value` must be one that `dtype` holds.
void StoreNumber(DType dtype, Number value, void* address);

// A cast.
Number Convert(Number value, DType from, DType to);

// The extremes of a dtype: infinities for floats.
Number Lowest(DType dtype);
Number Highest(DType dtype);

// `dtype` is that of the last operand.
Number Apply(ScalarFunction function, DType dtype, Number a, Number b = 0,
             Number c = 0);

// Combines elements one by one. Floats are rounded only at the end, so this is
// the result that every order of combining approximates.
class Accumulator {
 public:
  Accumulator(Combiner combiner, DType dtype);

  void Add(Number element);
  void AddProduct(Number a, Number b);
  Number result() const;

 private:
  Combiner combiner_;
  DType dtype_;
  Number total_ = 0;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_NUMBER_H_
