#include "sluice/backends/cuda/kernels/printing/syntax.h"

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {
namespace {

constexpr int64_t kMaxI32 = std::numeric_limits<int32_t>::max();

}  // namespace

std::string Fill(std::string_view text, std::initializer_list<Blank> blanks) {
  std::vector<std::pair<std::string_view, std::string_view>> pairs;
  for (const Blank& blank : blanks) pairs.emplace_back(blank.name, blank.value);
  return absl::StrReplaceAll(text, pairs);
}

std::string_view StorageName(DType dtype) {
  return dtype == kBool ? "b8" : NameOf(dtype);
}

std::string_view RegisterName(DType dtype) {
  return NameOf(lowering::RegisterType(dtype));
}

std::string Literal(DType dtype, uint64_t bits) {
  const auto low = static_cast<uint32_t>(bits);
  switch (lowering::RegisterType(dtype)) {
    case kBool:
      return (bits & 0xff) != 0 ? "true" : "false";
    case kF32:
      return absl::StrCat("__uint_as_float(0x", absl::Hex(low), "u)");
    case kF64:
      return absl::StrCat("__longlong_as_double(i64(0x", absl::Hex(bits),
                          "ull))");
    case kI32:
    case kU32:
      return absl::StrCat(RegisterName(dtype), "(", low, "u)");
    default:
      return absl::StrCat(RegisterName(dtype), "(", bits, "ull)");
  }
}

std::string Coordinate(const Shape& extents, int axis, std::string_view value) {
  return absl::StrCat("const ", extents[axis] <= kMaxI32 ? "i32" : "i64", " c",
                      axis, " = ", value, ";\n");
}

std::string Unravel(Sizes& sizes, std::string_view linear, const Shape& extents,
                    int begin, int end, int pack_axis, int width) {
  std::string text;
  std::string quotient(linear);
  int64_t inner = 1;
  for (int axis = end - 1; axis >= begin; --axis) {
    const int step = axis == pack_axis ? width : 1;
    const int64_t count = extents[axis] / step;
    const std::string divisor = sizes.Divisor(count);
    std::string value = quotient;
    if (axis > begin) absl::StrAppend(&value, " % ", divisor);
    if (step > 1) {
      absl::StrAppend(&value, " * ", step, extents[axis] > kMaxI32 ? "ll" : "");
    }
    text += Coordinate(extents, axis, value);
    inner *= count;
    if (sizes.vary()) {
      // The remainder has found this quotient already.
      absl::StrAppend(&quotient, " / ", divisor);
    } else if (inner > 1) {
      quotient = absl::StrCat(linear, " / ", inner);
    }
  }
  return text;
}

std::string Offset(Sizes& sizes, const Shape& extents,
                   const lowering::Strides& strides, int lane_axis) {
  double reach = 0;  // Exact near the limit, and cannot overflow.
  for (int axis = 0; axis < extents.size(); ++axis) {
    reach += std::abs(static_cast<double>(strides[axis])) *
             static_cast<double>(extents[axis] - 1);
  }
  const bool wide = reach > kMaxI32;
  std::vector<std::string> terms;
  for (int axis = 0; axis < extents.size(); ++axis) {
    if (strides[axis] == 0) continue;
    std::string term = absl::StrCat("c", axis);
    if (axis == lane_axis) term = absl::StrCat("(", term, " + k)");
    if (wide || strides[axis] != 1) {
      absl::StrAppend(
          &term, " * ",
          wide ? sizes.Wide(strides[axis]) : sizes.Of(strides[axis]));
    }
    terms.push_back(std::move(term));
  }
  return terms.empty() ? "0" : absl::StrJoin(terms, " + ");
}

std::string Clamped(Sizes& sizes, std::string_view name, std::string_view flag,
                    std::string_view value, int64_t count, int64_t stride) {
  return Fill(!sizes.vary() && count % stride == 0
                  ? "const bool $flag = true;\n"
                    "const Index $name = $value;\n"
                  : "const bool $flag = $value <= $last;\n"
                    "const Index $name = $flag ? $value : $last;\n",
              {{"$name", name},
               {"$flag", flag},
               {"$value", value},
               {"$last", sizes.Of(count - 1)}});
}

}  // namespace sluice::cuda
