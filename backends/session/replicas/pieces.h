// Arrays that are divided among the replicas.

#ifndef SLUICE_BACKENDS_SESSION_REPLICAS_PIECES_H_
#define SLUICE_BACKENDS_SESSION_REPLICAS_PIECES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice {

// Cuts the elements of `whole` into pieces of `type`, and gives one, with zeros
// past the end. Of an array in a file, it reads only that piece.
absl::StatusOr<Array> PieceOf(const Array& whole, const TensorType& type,
                              int64_t index);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_REPLICAS_PIECES_H_
