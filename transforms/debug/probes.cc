#include "sluice/transforms/debug/probes.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/transforms/debug/checks.h"
#include "sluice/transforms/debug/reporter.h"
#include "sluice/transforms/debug/sightings.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {

absl::StatusOr<Program> WithProbes(const Program& program, bool checks,
                                   absl::Span<const std::string> watched) {
  std::vector<std::pair<std::string, Sighting>> streams;
  for (const std::string& name : std::set(watched.begin(), watched.end())) {
    SLUICE_ASSIGN_OR_RETURN(const auto sightings, FindSightings(program, name));
    for (const Sighting& sighting : sightings) {
      streams.emplace_back(
          absl::StrCat(kWatchStream, streams.size(), " ", name), sighting);
    }
  }
  const std::vector<bool> silent = SilentGraphs(program);
  return Rewrite(program, [&](Rewriter& r) {
    if (silent[&r.graph() - program.graphs.data()]) return;
    Reporter reporter(r);
    for (const auto& [stream, seen] : streams) {
      if (seen.graph != &r.graph()) continue;
      const Tensor item = Copy(r.Read(seen.value));
      seen.is_operand ? r.InsertBefore(*seen.op) : r.InsertAfter(*seen.op);
      reporter.Send(*seen.op, stream, item);
    }
    if (checks) AddChecks(r, silent);
  });
}

absl::Status CheckWatchedNames(const Program& program,
                               absl::Span<const std::string> names) {
  for (const std::string& name : names) {
    SLUICE_ASSIGN_OR_RETURN(auto found, FindSightings(program, name));
    for (const auto& [title, entry] : program.entry_points) {
      if (!found.empty()) break;
      SLUICE_ASSIGN_OR_RETURN(found, FindSightings(entry, name));
    }
    if (!found.empty()) continue;
    return InvalidArgument(
        "there is no tensor ", Quoted(name), " to watch; name ",
        "an op as a listing does, or a scope, an input, an output or a weight");
  }
  return absl::OkStatus();
}

}  // namespace sluice::transforms
