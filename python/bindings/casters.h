// How Sluice's types cross to and from Python. Every file of bindings needs
// this.

#ifndef SLUICE_PYTHON_BINDINGS_CASTERS_H_
#define SLUICE_PYTHON_BINDINGS_CASTERS_H_

#include <cstdint>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

// IWYU pragma: begin_exports
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/map.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"
#include "nanobind/stl/tuple.h"
#include "nanobind/stl/variant.h"
#include "nanobind/stl/vector.h"
#include "python/bindings/arrays.h"
#include "python/bindings/errors.h"
#include "python/bindings/gil.h"
#include "sluice/sluice.h"
// IWYU pragma: end_exports

namespace sluice::python {

namespace nb = nanobind;
using nb::literals::operator""_a;
using Ints = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

// Nothing if the object is of another kind.
template <typename T>
std::optional<T> From(nb::handle object);
template <>
std::optional<Operand> From(nb::handle object);
template <>
std::optional<Operands> From(nb::handle object);
template <>
std::optional<Axis> From(nb::handle object);
template <>
std::optional<Axes> From(nb::handle object);

// For parameter types, which have no class in Python.
template <typename T>
class ParameterCaster {
 public:
  using Value = T;
  template <typename U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <typename>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, uint8_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      value_ = From<T>(object);
    } catch (const std::exception&) {
      return false;
    }
    return value_.has_value();
  }

  explicit operator T&() { return *value_; }
  explicit operator T&&() { return *std::move(value_); }

 private:
  std::optional<T> value_;
};

// An inert handle never reaches Python: its error is raised instead.
template <typename T>
struct HandleCaster : nb::detail::type_caster_base<T> {
  template <typename Given>
  static nb::handle from_cpp(Given&& handle, nb::rv_policy policy,
                             nb::detail::cleanup_list* cleanup) noexcept {
    if (handle.ok())
      return nb::detail::type_caster_base<T>::from_cpp(
          std::forward<Given>(handle), policy, cleanup);
    SetError(handle.status());
    return {};
  }
};

}  // namespace sluice::python

namespace nanobind::detail {

template <>
struct type_caster<sluice::Operand>
    : sluice::python::ParameterCaster<sluice::Operand> {
  static constexpr auto Name =
      const_name<sluice::Tensor>() + const_name(" | float | numpy.generic");
};
template <>
struct type_caster<sluice::Operands>
    : sluice::python::ParameterCaster<sluice::Operands> {
  static constexpr auto Name =
      const_name<sluice::Tensor>() +
      const_name(" | float | collections.abc.Sequence[object]");
};
template <>
struct type_caster<sluice::Axis>
    : sluice::python::ParameterCaster<sluice::Axis> {
  static constexpr auto Name = const_name("int | ") + const_name<sluice::Dim>();
};
template <>
struct type_caster<sluice::Axes>
    : sluice::python::ParameterCaster<sluice::Axes> {
  static constexpr auto kOne = type_caster<sluice::Axis>::Name;
  static constexpr auto Name = kOne +
                               const_name(" | collections.abc.Sequence[") +
                               kOne + const_name("]");
};

template <typename T>
  requires(std::is_same_v<T, sluice::Tensor> ||
           std::is_same_v<T, sluice::Subgraph> ||
           std::is_same_v<T, sluice::Operation> ||
           std::is_same_v<T, sluice::CallSite>)
struct type_caster<T> : sluice::python::HandleCaster<T> {};

// These are only returned.

template <>
struct type_caster<sluice::Array> {
  static constexpr auto Name = const_name("numpy.typing.NDArray[typing.Any]");
  static handle from_cpp(sluice::Array array, rv_policy,
                         cleanup_list*) noexcept {
    object result;
    const absl::Status status = sluice::python::CallBack(
        [&] { result = sluice::python::ToNumpy(std::move(array)); });
    if (!status.ok()) sluice::python::SetError(status);
    return result.release();
  }
};

template <>
struct type_caster<absl::Status> {
  static constexpr auto Name = const_name("None");
  static handle from_cpp(const absl::Status& status, rv_policy,
                         cleanup_list*) noexcept {
    if (status.ok()) return none().release();
    sluice::python::SetError(status);
    return {};
  }
};

template <typename T>
struct type_caster<absl::StatusOr<T>> {
  static constexpr auto Name = make_caster<T>::Name;
  static handle from_cpp(absl::StatusOr<T> result, rv_policy,
                         cleanup_list* cleanup) noexcept {
    if (result.ok())
      return make_caster<T>::from_cpp(*std::move(result), rv_policy::move,
                                      cleanup);
    sluice::python::SetError(result.status());
    return {};
  }
};

}  // namespace nanobind::detail

#endif  // SLUICE_PYTHON_BINDINGS_CASTERS_H_
