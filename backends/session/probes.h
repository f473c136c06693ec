// Serves the streams by which a checked or watched program reports on itself.

#ifndef SLUICE_BACKENDS_SESSION_PROBES_H_
#define SLUICE_BACKENDS_SESSION_PROBES_H_

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/run_options.h"
#include "sluice/ir/array.h"
#include "sluice/ir/streams.h"

namespace sluice {

class Probes {
 public:
  static constexpr size_t kMostKeptValues = 1024;

  static bool IsProbe(const HostStream& stream);

  // Before each of the user's runs, which may be several plans'.
  void Clear();

  // `options`, with a callback for each probe among `streams`.
  RunOptions Serving(RunOptions options, absl::Span<const HostStream> streams);

  absl::StatusOr<std::vector<Array>> Watched(std::string_view name) const;

 private:
  absl::Status Check(std::string_view op, const Array& finding);

  std::map<std::string, std::deque<Array>, std::less<>> watched_;
  // The first op of the run that made a NaN from an infinity.
  std::string suspect_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_PROBES_H_
