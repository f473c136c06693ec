#include "python/bindings/casters.h"

#include <cstdint>
#include <optional>
#include <vector>

namespace sluice::python {
namespace {

bool IsList(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

// A list may hold itself.
std::optional<Operands> OperandsFrom(nb::handle object, int depth) {
  constexpr int kMostDepth = 64;
  if (!IsList(object)) return From<Operand>(object);
  std::vector<Operands> lists;
  for (const nb::handle item : object) {
    const auto list =
        depth < kMostDepth ? OperandsFrom(item, depth + 1) : std::nullopt;
    if (!list) return std::nullopt;
    lists.push_back(*list);
  }
  return lists;
}

}  // namespace

template <>
std::optional<Operand> From(nb::handle object) {
  if (nb::isinstance<Tensor>(object))
    return Operand(nb::cast<Tensor>(object), Here());
  // NumPy's scalars.
  const bool has_item =
      nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0));
  const nb::object number =
      has_item ? object.attr("item")() : nb::borrow(object);
  if (nb::isinstance<nb::bool_>(number))
    return Operand(nb::cast<bool>(number), Here());
  if (nb::isinstance<nb::float_>(number))
    return Operand(nb::cast<double>(number), Here());
  if (!nb::isinstance<nb::int_>(number)) return std::nullopt;
  if (int64_t value; nb::try_cast(number, value)) return Operand(value, Here());
  if (uint64_t value; nb::try_cast(number, value))
    return Operand(value, Here());
  return Operand(nb::cast<double>(number), Here());
}

template <>
std::optional<Operands> From(nb::handle object) {
  return OperandsFrom(object, 0);
}

template <>
std::optional<Axis> From(nb::handle object) {
  if (nb::isinstance<Dim>(object)) return nb::cast<Dim>(object);
  if (int64_t index; PyIndex_Check(object.ptr()) && nb::try_cast(object, index))
    return index;
  return std::nullopt;
}

template <>
std::optional<Axes> From(nb::handle object) {
  if (object.is_none()) return Axes::All();
  std::vector<Axis> axes;
  for (const nb::handle item :
       IsList(object) ? nb::borrow(object) : nb::make_tuple(object)) {
    const std::optional<Axis> axis = From<Axis>(item);
    if (!axis) return std::nullopt;
    axes.push_back(*axis);
  }
  return axes;
}

}  // namespace sluice::python
