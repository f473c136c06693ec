#include "python/bindings/arrays.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "python/bindings/errors.h"
#include "sluice/backends/dlpack.h"

namespace sluice::python {
namespace {

namespace nb = nanobind;

BufferView WritableViewOf(const auto& tensor) {
  const DLTensor described = {
      .data = const_cast<void*>(static_cast<const void*>(tensor.data())),
      .device = {static_cast<DLDeviceType>(tensor.device_type()),
                 tensor.device_id()},
      .ndim = static_cast<int32_t>(tensor.ndim()),
      .dtype = std::bit_cast<DLDataType>(tensor.dtype()),
      .shape = const_cast<int64_t*>(tensor.shape_ptr()),
      .strides = const_cast<int64_t*>(tensor.stride_ptr())};
  return Check(FromDLPack(described));
}

std::string NumpyNameOf(DType dtype) {
  if (dtype == kBool) return "bool";
  return absl::StrCat(IsFloat(dtype)           ? "float"
                      : IsSignedInteger(dtype) ? "int"
                                               : "uint",
                      8 * ByteSize(dtype));
}

// A number, a list, or an array that cannot be read as it is.
nb::object AsNumpy(nb::handle object, std::optional<DType> dtype) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  nb::object array = numpy.attr("asarray")(object);
  const nb::object own = array.attr("dtype");
  if (nb::hasattr(object, "dtype"))
    return array.attr("astype")(own.attr("newbyteorder")("="), "C");
  const char kind = nb::str(own.attr("kind")).c_str()[0];
  if (kind != 'b' && kind != 'i' && kind != 'u' && kind != 'f') return array;
  // A float where an integer is wanted stays one, for the session to refuse.
  const bool has_floats =
      kind == 'f' && nb::cast<size_t>(array.attr("size")) > 0;
  if (!dtype || (has_floats && !IsFloat(*dtype)))
    dtype = kind == 'b' ? kBool : kind == 'f' ? kF32 : kI32;
  return numpy.attr("asarray")(
      object, NumpyNameOf(*dtype == kBF16 ? kF32 : *dtype).c_str());
}

}  // namespace

Array ShareArray(nb::handle object, std::optional<DType> dtype) {
  using HostTensor = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
  const auto owner = std::make_shared<HostTensor>();
  const bool is_array =
      nb::try_cast(object, *owner) && owner->itemsize() > 0 &&
      reinterpret_cast<uintptr_t>(owner->data()) % owner->itemsize() == 0;
  if (!is_array && !nb::try_cast(AsNumpy(object, dtype), *owner)) {
    throw nb::type_error(
        absl::StrCat("expected an array of numbers on the host, but this ",
                     nb::inst_name(object).c_str(), " is none")
            .c_str());
  }
  Array array = Check(
      Array::Share(WritableViewOf(*owner).type(),
                   {owner, static_cast<const std::byte*>(owner->data())}));
  if (dtype != kBF16 || array.dtype() != kF32) return array;
  return Check(array.Cast(kBF16));
}

Array CopyArray(nb::handle object, std::optional<DType> dtype) {
  const Array shared = ShareArray(object, dtype);
  return Check(Array::FromBytes(shared.type(), shared.bytes()));
}

nb::object ToNumpy(Array array) {
  if (array.dtype() == kBF16) array = Check(array.Cast(kF32));
  auto* owned = new Array(std::move(array));
  const nb::capsule owner(
      owned, [](void* held) noexcept { delete static_cast<Array*>(held); });
  DLManagedTensorVersioned* described = ToDLPack(BufferView::Writing(*owned));
  const auto dtype =
      std::bit_cast<nb::dlpack::dtype>(described->dl_tensor.dtype);
  described->deleter(described);
  const std::vector<size_t> shape(owned->shape().begin(), owned->shape().end());
  // NumPy takes no null pointer, even for no elements.
  void* data = owned->element_count() > 0 ? owned->mutable_bytes().data()
                                          : static_cast<void*>(owned);
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner,
                                nullptr, dtype)
      .cast();
}

BorrowedTensors::BorrowedTensors(const std::vector<nb::any>& objects,
                                 bool writes) {
  for (const nb::any& object : objects) {
    nb::ndarray<> writable;
    if (!nb::try_cast(object, tensors_.emplace_back(), /*convert=*/false) ||
        (writes && !nb::try_cast(object, writable, /*convert=*/false))) {
      throw nb::type_error(writes ? "an output must be a writable tensor"
                                  : "an input must be a tensor");
    }
    const BufferView view = WritableViewOf(tensors_.back());
    views_.push_back(
        writes ? view : BufferView(view.data(), view.type(), view.device()));
  }
}

}  // namespace sluice::python
