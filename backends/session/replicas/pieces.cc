#include "sluice/backends/session/replicas/pieces.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

absl::StatusOr<Array> PieceOf(const Array& whole, const TensorType& type,
                              int64_t index) {
  using internal::Deferred;
  SLUICE_ASSIGN_OR_RETURN(Array piece, Array::Zeros(type));
  const int64_t begin = index * type.byte_size();
  if (begin >= whole.type().byte_size()) return piece;
  const absl::Span<std::byte> target =
      piece.mutable_bytes().subspan(0, whole.type().byte_size() - begin);
  if (Deferred::HasParts(whole)) {
    // A file that has lost its name can still be read whole, below.
    if (const Deferred::Parts reader = Deferred::OpenParts(whole);
        reader.ok()) {
      absl::Status status = (*reader)->Read(begin, target);
      status.Update((*reader)->CheckUnchanged());
      SLUICE_RETURN_IF_ERROR(Annotate(status, Quoted((*reader)->path())));
      return piece;
    }
  }
  SLUICE_ASSIGN_OR_RETURN(const Array in_memory, Deferred::InMemory(whole));
  std::copy_n(in_memory.bytes().data() + begin, target.size(), target.data());
  return piece;
}

}  // namespace sluice
