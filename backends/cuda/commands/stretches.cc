#include "sluice/backends/cuda/commands/stretches.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>

namespace sluice::cuda {

Routine CutIntoStretches(Routine plain,
                         absl::FunctionRef<Forms(const Routine&)> forms_of) {
  Routine driven;
  Routine stretch;
  int32_t begin = 0;  // Where the stretch starts in `plain`.
  const auto close = [&] {
    if (!std::ranges::all_of(stretch, &Command::is_barrier)) {
      driven.push_back({.action = Stretch{forms_of(stretch)},
                        .communicates = std::ranges::any_of(
                            stretch, &Command::communicates)});
    }
    stretch.clear();
  };
  for (int32_t i = 0; i < plain.size(); ++i) {
    Command& command = plain[i];
    // All earlier stretches have been put on the same stream.
    std::erase_if(command.after,
                  [&](int32_t earlier) { return earlier < begin; });
    for (int32_t& earlier : command.after) earlier -= begin;
    if (!command.communicates || command.bodies().empty()) {
      auto* branch = std::get_if<Branch>(&command.action);
      if (branch != nullptr && branch->decided_by) *branch->decided_by -= begin;
      stretch.push_back(std::move(command));
      continue;
    }
    close();
    for (Routine* body : command.bodies())
      *body = CutIntoStretches(std::move(*body), forms_of);
    command.after.clear();
    driven.push_back(std::move(command));
    begin = i + 1;
  }
  close();
  return driven;
}

}  // namespace sluice::cuda
