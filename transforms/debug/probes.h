// Passes that make a program report on itself, through output streams that the
// session serves.

#ifndef SLUICE_TRANSFORMS_DEBUG_PROBES_H_
#define SLUICE_TRANSFORMS_DEBUG_PROBES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

// The name of an op follows. Each item is a u8 Finding.
inline constexpr std::string_view kCheckStream = "sluice.check ";
// A number, a space and the watched name follow. Each item is the tensor.
inline constexpr std::string_view kWatchStream = "sluice.watch ";

// From the least to the most telling.
enum class Finding : uint8_t {
  kNothing,
  // A NaN is sent to the host, or is left in an output or a variable.
  kNanEscapes,
  // No fault in itself, as a row that a mask hides whole may be dropped later.
  kNanFromInfinity,
  kInfinity,
  kNan,
  kIndexOutOfRange,
};

// With `checks`, each op that can go wrong sends a Finding whenever it runs.
// Each tensor that `watched` names is sent whenever it is computed. A name that
// the program lacks is passed over: another program of the session may have it.
// The program must be verified, and have no entry points.
absl::StatusOr<Program> WithProbes(const Program& program, bool checks,
                                   absl::Span<const std::string> watched);

// That the program or one of its entry points has each of the names.
absl::Status CheckWatchedNames(const Program& program,
                               absl::Span<const std::string> names);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_DEBUG_PROBES_H_
