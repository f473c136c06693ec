#include "sluice/backends/device.h"

#include <string>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"

namespace sluice {

// Device::Default() needs the backends, so it is in runtime.cc.

absl::StatusOr<Device> Device::Parse(std::string_view text) {
  if (text == "cpu") return Cpu();
  if (text == "cuda") return Cuda();
  std::string_view number = text;
  int index = 0;
  if (absl::ConsumePrefix(&number, "cuda:") &&
      absl::c_all_of(number, absl::ascii_isdigit) &&
      absl::SimpleAtoi(number, &index)) {
    return Cuda(index);
  }
  return InvalidArgument("unknown device ", Quoted(text),
                         ": expected cpu, cuda or cuda:N");
}

std::string Device::ToString() const {
  return kind_ == Kind::kCpu ? "cpu" : absl::StrCat("cuda:", index_);
}

}  // namespace sluice
