// Conversions between BufferView and DLPack's DLTensor, without copying.
//
// DLTensor is an unnamed struct and cannot be declared ahead, so this header is
// apart from sluice.h, for those who have DLPack anyway.

#ifndef SLUICE_BACKENDS_DLPACK_H_
#define SLUICE_BACKENDS_DLPACK_H_

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "sluice/backends/buffer_view.h"

namespace sluice {

// A writable view. Refuses a tensor that is not contiguous or is misaligned,
// and one with a dtype or a device that Sluice does not have.
absl::StatusOr<BufferView> FromDLPack(const DLTensor& tensor);

// The same, but read-only if the tensor's flags say so. The caller still owns
// the tensor.
absl::StatusOr<BufferView> FromDLPack(const DLManagedTensorVersioned& tensor);

// Describes `view` to another library, which must call the result's deleter.
// That frees the description alone: the memory stays the caller's.
DLManagedTensorVersioned* ToDLPack(const BufferView& view);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_DLPACK_H_
