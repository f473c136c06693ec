// JSON as the tool prints it.

#ifndef SLUICE_TOOLS_CLI_JSON_H_
#define SLUICE_TOOLS_CLI_JSON_H_

#include <string>
#include <string_view>

#include "nlohmann/json.hpp"
#include "sluice/ir/tensor_type.h"

namespace sluice::cli {

using Json = nlohmann::json;

// One line of ASCII. Bytes that are not UTF-8 become U+FFFD.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace) +
         "\n";
}

inline Json TensorJson(std::string_view name, const TensorType& type) {
  return {{"name", name}, {"dtype", NameOf(type.dtype)}, {"shape", type.shape}};
}

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_JSON_H_
