// Drops pairs of transposes that undo each other, as contractions leave them.

#ifndef SLUICE_TRANSFORMS_TRANSPOSES_H_
#define SLUICE_TRANSFORMS_TRANSPOSES_H_

#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {

void CancelTransposes(Rewriter& rewriter);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_TRANSPOSES_H_
