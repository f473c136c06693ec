// Types, Dims, and tensors with their operators.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "python/bindings/module.h"

namespace sluice::python {
namespace {

nb::tuple AsTuple(const auto& list) { return nb::tuple(nb::cast(list)); }
using ShapeTuple = nb::typed<nb::tuple, int, nb::ellipsis>;

void DefineTypes(nb::module_& m) {
  nb::enum_<DType> dtypes(m, "DType",
                          "An element type. f32[2, 3] is a TensorType, and "
                          "f32[()] that of a scalar.");
  for (const DType dtype : kAllDTypes)
    dtypes.value(dtype == kBool ? "bool_" : std::string(NameOf(dtype)).c_str(),
                 dtype);
  dtypes.export_values();

  nb::class_<TensorType>(m, "TensorType", "A dtype and a static shape.")
      .def(nb::init<DType, Shape>(), "dtype"_a, "shape"_a = nb::tuple())
      .def_ro("dtype", &TensorType::dtype)
      .def_prop_ro("shape",
                   [](const TensorType& type) {
                     return ShapeTuple(AsTuple(type.shape));
                   })
      .def_prop_ro("nbytes",
                   [](const TensorType& type) {
                     Check(type.Validate());
                     return type.byte_size();
                   })
      .def("__eq__", Equals<TensorType>, "other"_a.none())
      .def("__hash__",
           [](const TensorType& type) {
             return std::hash<std::string>()(type.ToString());
           })
      .def("__repr__", &TensorType::ToString);
  dtypes.def("__getitem__", [](DType dtype,
                               const std::variant<int64_t, Shape>& shape) {
    const int64_t* extent = std::get_if<int64_t>(&shape);
    return TensorType{
        dtype, extent != nullptr ? Shape{*extent} : std::get<Shape>(shape)};
  });
}

void DefineDims(nb::module_& m) {
  nb::class_<Dim>(m, "Dim",
                  "A named axis, whose size is bound once. Identity matters, "
                  "not the label.")
      .def(nb::init<std::string>(), "label"_a)
      .def(nb::init<std::string, int64_t>(), "label"_a, "size"_a)
      .def_prop_ro("label", &Dim::label)
      .def_prop_ro("is_bound", &Dim::is_bound)
      .def_prop_ro("size", &Dim::size)
      .def("bind", &Dim::Bind, "size"_a,
           "Accepts the size that it has, and refuses any other.")
      .def("__eq__", Equals<Dim>, "other"_a.none())
      .def("__hash__",
           [](const Dim& dim) { return std::hash<std::string>()(dim.label()); })
      .def("__repr__", &Dim::label);
}

// As in NumPy, for the leading positional axes.
Tensor Subscript(const Tensor& x, const nb::tuple& keys) {
  if (std::ssize(keys) > x.rank())
    throw nb::index_error(absl::StrCat("too many indices for ", x).c_str());
  std::vector<SliceRange> ranges;
  Ints dropped;
  for (const nb::handle key : keys) {
    if (nb::isinstance<nb::slice>(key)) {
      const auto part = [&](const char* name) {
        return nb::cast<std::optional<int64_t>>(key.attr(name));
      };
      ranges.push_back({part("start"), part("stop"), part("step").value_or(1)});
      continue;
    }
    const int64_t extent = x.shape()[ranges.size()];
    int64_t index = 0;
    if (nb::isinstance<nb::bool_>(key) || !PyIndex_Check(key.ptr()) ||
        !nb::try_cast(key, index))
      throw nb::type_error(
          "an index is an integer, a slice or a Dim; for a list or a tensor, "
          "use sluice.take");
    if (index < -extent || index >= extent)
      throw nb::index_error(
          absl::StrCat("index ", index, " is out of range for ", x).c_str());
    dropped.push_back(std::ssize(ranges));
    const int64_t start = index < 0 ? index + extent : index;
    ranges.push_back({start, start + 1});
  }
  const Tensor sliced = Slice({x, Here()}, ranges);
  return dropped.empty() ? sliced : Squeeze(sliced, dropped);
}

void DefineOperators(nb::class_<Tensor>& tensor) {
  using Binary = Tensor (*)(const Operand&, const Operand&);
  using Update = Tensor (Tensor::*)(const Operand&) const;
  const auto compare = [&](const std::string& name, Binary function) {
    tensor.def(("__" + name + "__").c_str(),
               [=](const Tensor& x, const Operand& y) {
                 return function({x, y.where()}, y);
               },
               nb::is_operator());
  };
  const auto combine = [&](const std::string& name, Binary function,
                           Update update) {
    compare(name, function);
    tensor.def(
        ("__r" + name + "__").c_str(),
        [=](const Tensor& x, const Operand& y) { return function(y, x); },
        nb::is_operator());
    tensor.def(("__i" + name + "__").c_str(),
               [=](const Tensor& x, const Operand& y) {
                 const Operand target(x, y.where());
                 return update != nullptr ? (x.*update)(y)
                                          : Assign(target, function(target, y));
               },
               nb::is_operator());
  };
  combine("add", Add, &Tensor::operator+=);
  combine("sub", Sub, &Tensor::operator-=);
  combine("mul", Mul, &Tensor::operator*=);
  combine("truediv", Div, &Tensor::operator/=);
  combine("mod", Rem, &Tensor::operator%=);
  combine("and", And, &Tensor::operator&=);
  combine("or", Or, &Tensor::operator|=);
  combine("xor", Xor, &Tensor::operator^=);
  combine("lshift", ShiftLeft, &Tensor::operator<<=);
  combine("rshift", ShiftRight, &Tensor::operator>>=);
  combine("pow", Pow, nullptr);
  combine("matmul", MatMul, nullptr);
  compare("lt", Less);
  compare("le", LessEqual);
  compare("gt", Greater);
  compare("ge", GreaterEqual);
  tensor.def("__neg__", [](const Tensor& x) { return Neg({x, Here()}); })
      .def("__abs__", [](const Tensor& x) { return Abs({x, Here()}); })
      .def("__invert__", [](const Tensor& x) { return Not({x, Here()}); });
  // Has NumPy leave `array + tensor` to the tensor.
  tensor.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void DefineTensors(nb::module_& m) {
  DefineTypes(m);
  DefineDims(m);
  nb::class_<Tensor> tensor(m, "Tensor",
                            "A tensor of a program that is being built. `x += "
                            "y` updates it in place, and `==` is identity.");
  nb::class_<Operation>(m, "Operation", "One op of a graph.")
      .def_prop_ro(
          "inputs", [](const Operation& op) { return op.inputs(); }, "By slot.")
      .def_prop_ro("outputs", [](const Operation& op) { return op.outputs(); });

  tensor.def_prop_ro("type", [](const Tensor& x) { return x.type(); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro(
          "shape",
          [](const Tensor& x) { return ShapeTuple(AsTuple(x.shape())); },
          "Of the positional axes.")
      .def_prop_ro("rank", &Tensor::rank)
      .def_prop_ro(
          "dims", [](const Tensor& x) { return x.dims(); }, "The named axes.")
      .def_prop_ro("producer", &Tensor::producer,
                   "The op that made its current version.")
      .def(
          "__getitem__",
          [](const Tensor& x, nb::handle key) {
            if (nb::isinstance<Dim>(key))
              return x[DimList(nb::cast<Dim>(key), Here())];
            if (std::vector<Dim> dims; nb::try_cast(key, dims))
              return x[DimList(dims, Here())];
            return Subscript(x, nb::isinstance<nb::tuple>(key)
                                    ? nb::borrow<nb::tuple>(key)
                                    : nb::make_tuple(key));
          },
          "key"_a.none(),
          "Names the leading axes by Dims, or slices them by integers and "
          "slices.")
      .def("__iter__",
           [](const Tensor& x) {
             if (x.rank() == 0) throw nb::type_error("a scalar has no rows");
             nb::list rows;
             for (int64_t i = 0; i < x.shape()[0]; ++i)
               rows.append(Subscript(x, nb::make_tuple(i)));
             return nb::typed<nb::iterator, Tensor>(nb::iter(rows));
           })
      .def(
          "order",
          [](const Tensor& x, const nb::args& axes) {
            std::vector<DimList> lists;
            for (const nb::handle axis : axes) {
              if (nb::isinstance<Dim>(axis))
                lists.emplace_back(nb::cast<Dim>(axis));
              else if (std::vector<Dim> dims; nb::try_cast(axis, dims))
                lists.emplace_back(dims);
              else
                throw nb::type_error("order takes Dims and lists of Dims");
            }
            return x.Order(lists, Here());
          },
          "Makes Dims positional again, ahead of the other axes. A list merges "
          "into one axis.")
      .def(
          "split",
          [](const Tensor& x,
             const std::variant<int64_t, Ints, std::vector<Dim>>& sizes,
             const Axis& axis) {
            return x.Split(
                std::visit([](const auto& given) { return SplitSizes(given); },
                           sizes),
                axis, Here());
          },
          "sizes"_a, "axis"_a = 0,
          "Consecutive pieces: of one size, of the listed sizes, or one for "
          "each Dim.")
      .def(
          "__eq__",
          [](const Tensor& x, nb::handle other) {
            if (nb::isinstance<Tensor>(other))
              return x == nb::cast<Tensor>(other);
            if (From<Operand>(other))
              throw nb::type_error(
                  "== on tensors is identity; use sluice.equal for elements");
            return false;
          },
          "other"_a.none())
      .def("__hash__",
           [](const Tensor& x) { return static_cast<int>(x.dtype()); })
      .def("__bool__",
           [](const Tensor&) -> bool {
             throw nb::type_error(
                 "a tensor has no value while a program is built; use "
                 "sluice.if_ or sluice.select");
           })
      .def("__repr__", &Tensor::ToString);
  DefineOperators(tensor);
}

}  // namespace sluice::python
