#include "sluice/ops/dim.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"

namespace sluice {
namespace {

absl::Status CheckSize(const std::string& label, int64_t size) {
  if (size >= 0) return absl::OkStatus();
  return InvalidArgument("Dim ", Quoted(label),
                         " cannot have the negative size ", size);
}

}  // namespace

Dim::Dim(std::string label)
    : state_(std::make_shared<State>(State{std::move(label)})) {}

Dim::Dim(std::string label, int64_t size)
    : state_(std::make_shared<State>(State{std::move(label), size})) {}

absl::StatusOr<int64_t> Dim::size() const {
  const std::optional<int64_t> size = state_->size;
  if (!size) return InvalidArgument("Dim ", Quoted(label()), " is unbound");
  if (*size < 0) return CheckSize(label(), *size);
  return *size;
}

absl::Status Dim::Bind(int64_t size) const {
  const int64_t bound = state_->size.value_or(size);
  if (bound != size) {
    return InvalidArgument("Dim ", Quoted(label()), " has size ", bound,
                           " and cannot be bound to ", size);
  }
  if (size >= 0) state_->size = size;
  return CheckSize(label(), size);
}

std::vector<Dim> Dims(int count) {
  std::vector<Dim> dims;
  dims.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i) dims.emplace_back(absl::StrCat("d", i));
  return dims;
}

}  // namespace sluice
