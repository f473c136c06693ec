// What an ONNX file declares, which can be shown even if it is not imported.

#ifndef SLUICE_TOOLS_CLI_ONNX_OUTLINE_H_
#define SLUICE_TOOLS_CLI_ONNX_OUTLINE_H_

#include <string>

#include "sluice/proto/onnx/model.h"
#include "sluice/tools/cli/json.h"

namespace sluice::cli {

// Its opsets, inputs, outputs and op counts.
Json OutlineJson(const onnx::Model& model);
std::string OutlineText(const onnx::Model& model);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_ONNX_OUTLINE_H_
