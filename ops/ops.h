// The builder and every op.

#ifndef SLUICE_OPS_OPS_H_
#define SLUICE_OPS_OPS_H_

// IWYU pragma: begin_exports
#include "sluice/ops/attention.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/collectives.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/custom_op.h"
#include "sluice/ops/dim.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/fourier.h"
#include "sluice/ops/gradients.h"
#include "sluice/ops/indexing.h"
#include "sluice/ops/losses.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/optimizers.h"
#include "sluice/ops/quantization.h"
#include "sluice/ops/random.h"
#include "sluice/ops/reduction.h"
#include "sluice/ops/scopes.h"
#include "sluice/ops/selection.h"
#include "sluice/ops/sequence_length.h"
#include "sluice/ops/sorting.h"
#include "sluice/ops/tensor.h"
// IWYU pragma: end_exports

#endif  // SLUICE_OPS_OPS_H_
