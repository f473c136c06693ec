#include "sluice/backends/session/probes.h"

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/transforms/debug/probes.h"

namespace sluice {

bool Probes::IsProbe(const HostStream& stream) {
  return stream.name.starts_with(transforms::kCheckStream) ||
         stream.name.starts_with(transforms::kWatchStream);
}

void Probes::Clear() {
  for (auto& [name, values] : watched_) values.clear();
  suspect_.clear();
}

RunOptions Probes::Serving(RunOptions options,
                           absl::Span<const HostStream> streams) {
  for (const HostStream& stream : streams) {
    std::string_view rest = stream.name;
    if (absl::ConsumePrefix(&rest, transforms::kCheckStream)) {
      options.output_streams.push_back(
          {stream.name,
           [this, rest](const Array& item) { return Check(rest, item); }});
    } else if (absl::ConsumePrefix(&rest, transforms::kWatchStream)) {
      std::deque<Array>& values =
          watched_[std::string(rest.substr(rest.find(' ') + 1))];
      options.output_streams.push_back(
          {stream.name, [&values](const Array& item) {
             if (values.size() == kMostKeptValues) values.pop_front();
             values.push_back(item);
             return absl::OkStatus();
           }});
    }
  }
  return options;
}

absl::Status Probes::Check(std::string_view op, const Array& finding) {
  using enum transforms::Finding;
  // A program may have a stream of its own by such a name.
  if (finding.type() != TensorType{kU8, {}}) return absl::OkStatus();
  switch (static_cast<transforms::Finding>(finding.values<uint8_t>()[0])) {
    case kNothing:
      break;
    case kNanEscapes:
      if (suspect_.empty()) break;
      return FailedPrecondition(suspect_, ": it made a NaN from an infinity, ",
                                "and a NaN came out of ", op);
    case kNanFromInfinity:
      if (suspect_.empty()) suspect_ = op;
      break;
    case kInfinity:
      return FailedPrecondition(op,
                                ": it made an infinity from finite operands");
    case kNan:
      return FailedPrecondition(op, ": it made a NaN from finite operands");
    case kIndexOutOfRange:
      return FailedPrecondition(op, ": it got an index that is out of range");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Array>> Probes::Watched(
    std::string_view name) const {
  const auto found = watched_.find(name);
  if (found != watched_.end())
    return std::vector(found->second.begin(), found->second.end());
  return InvalidArgument("no run has had a tensor ", Quoted(name),
                         " that SessionOptions::watch names");
}

}  // namespace sluice
