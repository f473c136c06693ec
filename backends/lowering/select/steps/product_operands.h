// The operands of a matrix product or a convolution, and its epilogue as a part
// of its step or as a step of its own.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PRODUCT_OPERANDS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PRODUCT_OPERANDS_H_

#include <optional>

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

// As the program has them: see Product.
struct ProductOperands {
  View input;
  View weights;
  std::optional<View> bias;
  std::optional<View> residual;
  bool relu = false;
  std::optional<View> floor;
  std::optional<View> ceiling;
  std::optional<View> scale;
  std::optional<View> offset;
  std::optional<View> zero;
  DType dtype = kF32;  // Of the epilogue's result.
};

// The parts of the epilogue, if they are as a library needs them.
std::optional<Epilogue> AsEpilogue(const BufferTable& buffers,
                                   const ProductOperands& operands,
                                   const View& output);

// Applies the epilogue to `product` as a step of its own.
View WriteEpilogue(StepWriter& writer, const ProductOperands& operands,
                   const View& product);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PRODUCT_OPERANDS_H_
