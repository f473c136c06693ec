// Arrays to and from NumPy, and from whatever has a buffer or speaks DLPack.

#ifndef SLUICE_PYTHON_BINDINGS_ARRAYS_H_
#define SLUICE_PYTHON_BINDINGS_ARRAYS_H_

#include <optional>
#include <vector>

#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "sluice/sluice.h"

namespace sluice::python {

// Shares the object's memory if that is contiguous. Numbers and lists become
// `dtype`, or without one what a literal would: bool, i32 or f32. For bf16, an
// f32 array is rounded.
Array ShareArray(nanobind::handle object, std::optional<DType> dtype = {});

// For what Sluice keeps, and Python may go on to change.
Array CopyArray(nanobind::handle object, std::optional<DType> dtype = {});

// Takes over the memory, unless another Array shares it. NumPy has no bf16, so
// that becomes f32.
nanobind::object ToNumpy(Array array);

// Views of contiguous tensors on any device, which it keeps alive.
class BorrowedTensors {
 public:
  BorrowedTensors(const std::vector<nanobind::any>& objects, bool writes);

  const std::vector<BufferView>& views() const { return views_; }

 private:
  std::vector<nanobind::ndarray<nanobind::ro>> tensors_;
  std::vector<BufferView> views_;
};

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_ARRAYS_H_
