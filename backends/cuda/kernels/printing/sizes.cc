#include "sluice/backends/cuda/kernels/printing/sizes.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

// A mark is a position in `marked_` between two of these. C has no use for it.
constexpr std::string_view kMarkEdge = "`";

}  // namespace

std::string Sizes::Mark(Number number) {
  if (!vary_) return std::move(number.literal);
  marked_.push_back(std::move(number));
  return absl::StrCat(kMarkEdge, marked_.size() - 1, kMarkEdge);
}

std::string Sizes::Of(int64_t value) {
  const bool fits = -INT32_MAX <= value && value <= INT32_MAX;
  return Mark({fits ? "i32" : "i64", static_cast<uint64_t>(value),
               absl::StrCat(value)});
}

std::string Sizes::Wide(int64_t value) {
  return Mark({"i64", static_cast<uint64_t>(value), absl::StrCat(value, "ll")});
}

// The bits are those of the prelude's Divisor.
std::string Sizes::Divisor(int64_t value) {
  if (value < 1 || value > INT32_MAX) return Of(value);
  const auto divisor = static_cast<uint64_t>(value);
  const uint64_t multiplier =
      ((std::bit_ceil(divisor) - divisor) << 32) / divisor + 1;
  return Mark({"Divisor", multiplier << 32 | divisor, absl::StrCat(value)});
}

std::string Sizes::Constant(DType dtype, uint64_t bits) {
  if (dtype == kBool) return Literal(dtype, bits);
  return Mark({RegisterName(dtype), bits, Literal(dtype, bits)});
}

int64_t Sizes::Coarse(int64_t count) const {
  if (!vary_) return count;
  if (count <= 32) return count <= 8 ? 8 : 32;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
}

std::string Sizes::Bind(std::string_view body,
                        std::vector<std::string>& parameters,
                        std::vector<uint64_t>& values) const {
  std::vector<std::string> names(marked_.size());
  std::string text;
  bool is_mark = true;
  for (const std::string_view piece : absl::StrSplit(body, kMarkEdge)) {
    is_mark = !is_mark;
    if (!is_mark) {
      text += piece;
      continue;
    }
    size_t position = 0;
    CHECK(absl::SimpleAtoi(piece, &position));
    const Number& number = marked_[position];
    std::string& name = names[position];
    if (name.empty() && parameters.size() < kMaxParameters) {
      name = absl::StrCat("n", values.size());
      parameters.push_back(absl::StrCat(number.type, " ", name));
      values.push_back(number.bits);
    }
    text += name.empty() ? number.literal : name;
  }
  return text;
}

}  // namespace sluice::cuda
