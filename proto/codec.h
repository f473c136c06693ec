// Between a Program and its message. Each is the exact inverse of the other.

#ifndef SLUICE_PROTO_CODEC_H_
#define SLUICE_PROTO_CODEC_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/proto/program.pb.h"

namespace sluice {

// Larger arrays go to the weights file.
inline constexpr int64_t kMaxInlineBytes = 1024;

// By Data.weights_key.
using Weights = std::map<std::string, Array>;

// Adds the graphs of a verified program to `message`, and returns the arrays
// that they refer to, equal ones once. Text that is not UTF-8 is refused.
absl::StatusOr<Weights> EncodeGraphs(const Program& program,
                                     format::Program& message);

// The result has yet to be verified.
absl::StatusOr<Program> DecodeGraphs(const format::Program& message,
                                     const Weights& weights);

}  // namespace sluice

#endif  // SLUICE_PROTO_CODEC_H_
