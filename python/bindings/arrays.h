// Arrays to and from NumPy, and from whatever has a buffer or speaks DLPack.

#ifndef SLUICE_PYTHON_BINDINGS_ARRAYS_H_
#define SLUICE_PYTHON_BINDINGS_ARRAYS_H_

#include <optional>

#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "sluice/sluice.h"

namespace sluice::python {

// Shares the object's memory if that is contiguous. Numbers and lists become
// `dtype`, or without one what a literal would: bool, i32 or f32.
Array ShareArray(nanobind::handle object, std::optional<DType> dtype = {});

// For what Sluice keeps, and Python may go on to change.
Array CopyArray(nanobind::handle object, std::optional<DType> dtype = {});

// Takes over the memory, unless another Array shares it. NumPy has no bf16, so
// that becomes f32.
nanobind::object ToNumpy(Array array);

BufferView ViewOf(const nanobind::ndarray<nanobind::ro>& tensor);
BufferView ViewOf(const nanobind::ndarray<>& tensor);

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_ARRAYS_H_
