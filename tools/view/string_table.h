// The text of a page. All of it passes through here, and is stored once.

#ifndef SLUICE_TOOLS_VIEW_STRING_TABLE_H_
#define SLUICE_TOOLS_VIEW_STRING_TABLE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/tools/cli/text.h"

namespace sluice::view {

class StringTable {
 public:
  // The position in list() of `text`, made printable and on one line.
  int32_t operator()(std::string_view text) {
    const auto [at, is_new] = positions_.try_emplace(text, list_.size());
    if (is_new) list_.push_back(cli::OneLine(text));
    return at->second;
  }

  const std::vector<std::string>& list() const { return list_; }

 private:
  absl::flat_hash_map<std::string, int32_t> positions_;
  std::vector<std::string> list_;
};

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_STRING_TABLE_H_
