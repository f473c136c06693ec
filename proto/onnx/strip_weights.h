// Takes the large tensors' data out of an encoded ONNX model, so that parsing
// it copies no weights.

#ifndef SLUICE_PROTO_ONNX_STRIP_WEIGHTS_H_
#define SLUICE_PROTO_ONNX_STRIP_WEIGHTS_H_

#include <optional>
#include <string>
#include <string_view>

#include "sluice/proto/file.h"

namespace sluice::onnx {

// The key that marks external data as lying in the model's own file.
inline constexpr std::string_view kInOwnFile = "sluice.in_own_file";

// The same ModelProto, in which each large tensor has external data at the
// place in `model` where its elements are. Nothing, if the encoding is broken.
std::optional<std::string> StripWeights(const MappedFile& model);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_STRIP_WEIGHTS_H_
