// Named dimensions, and the ways to tell an op which axes to work on.

#ifndef SLUICE_OPS_DIM_H_
#define SLUICE_OPS_DIM_H_

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sluice {

// The caller's file and line, for messages. Leave it to its default.
using Location = std::source_location;

// A shared handle with a size that is bound once. Identity matters, not the
// label, and every copy sees the same binding.
class Dim {
 public:
  explicit Dim(std::string label);
  Dim(std::string label, int64_t size);
  // A move copies, so that no handle is ever empty.
  Dim(const Dim&) = default;
  Dim& operator=(const Dim&) = default;

  const std::string& label() const { return state_->label; }
  bool is_bound() const { return state_->size.has_value(); }
  // Fails while the Dim is unbound, or if it was made with a negative size.
  absl::StatusOr<int64_t> size() const;

  // Accepts the size that it already has, and refuses any other.
  absl::Status Bind(int64_t size) const;

  bool operator==(const Dim&) const = default;

 private:
  struct State {
    std::string label;
    std::optional<int64_t> size;
  };
  std::shared_ptr<State> state_;
};

// auto [i, j, k] = Dims("i", "j", "k");
template <std::convertible_to<std::string>... Labels>
std::array<Dim, sizeof...(Labels)> Dims(const Labels&... labels) {
  return {Dim(labels)...};
}
// `count` unbound Dims, labelled d0, d1 and so on.
std::vector<Dim> Dims(int count);

// One Dim, or several in braces or a vector.
// NOLINTBEGIN(google-explicit-constructor): these are parameter types.
struct DimList {
  DimList(const Dim& dim, Location where = Location::current())
      : dims{dim}, where(where) {}
  DimList(std::initializer_list<Dim> dims, Location where = Location::current())
      : dims(dims), where(where) {}
  DimList(std::vector<Dim> dims, Location where = Location::current())
      : dims(std::move(dims)), where(where) {}

  std::vector<Dim> dims;
  Location where;
};

// A Dim, or the index of a positional axis. A negative one counts from the end.
struct Axis {
  Axis(int64_t index) : value(index) {}
  Axis(const Dim& dim) : value(dim) {}

  std::variant<int64_t, Dim> value;
};

// One axis, or several in braces or a vector. An empty list means no axis.
struct Axes {
  // Every positional axis.
  static Axes All() { return Axes(std::nullopt); }

  Axes(int64_t index) : Axes({Axis(index)}) {}
  Axes(const Dim& dim) : Axes({Axis(dim)}) {}
  Axes(std::initializer_list<Axis> axes) : list(axes) {}
  template <std::convertible_to<Axis> T>
  Axes(const std::vector<T>& axes)
      : list(std::in_place, axes.begin(), axes.end()) {}

  std::optional<std::vector<Axis>> list;

 private:
  explicit Axes(std::nullopt_t) {}
};

// How Split cuts an axis: into pieces of one size, of the listed sizes, or one
// for each listed Dim. A list cannot mix integers and Dims.
struct SplitSizes {
  SplitSizes(int64_t size) : value(size) {}
  SplitSizes(std::initializer_list<int64_t> sizes)
      : value(std::vector<int64_t>(sizes)) {}
  SplitSizes(std::vector<int64_t> sizes) : value(std::move(sizes)) {}
  SplitSizes(std::initializer_list<Dim> dims) : value(std::vector<Dim>(dims)) {}
  SplitSizes(std::vector<Dim> dims) : value(std::move(dims)) {}

  std::variant<int64_t, std::vector<int64_t>, std::vector<Dim>> value;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace sluice

#endif  // SLUICE_OPS_DIM_H_
