// A model's programs for a few lengths of its caches, side by side.
//
// Where they have the same ops, and every number that differs between them lies
// on a line through the lengths, they tell the program for any length between.

#ifndef SLUICE_TRANSFORMS_CACHES_SAMPLES_H_
#define SLUICE_TRANSFORMS_CACHES_SAMPLES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

// slope * length + offset.
struct Line {
  int64_t slope = 0;
  int64_t offset = 0;

  bool varies() const { return slope != 0; }
  int64_t At(int64_t length) const { return slope * length + offset; }
  bool operator==(const Line&) const = default;
};
using Lines = std::vector<Line>;

bool AnyVaries(const Lines& lines);

class Samples {
 public:
  // The lengths rise.
  void Add(int64_t length, Program program);

  // Whether the main graphs have the same ops, and their shapes and attributes
  // lie on lines. The rest may be asked only then.
  bool AreAlike() const;

  const std::vector<int64_t>& lengths() const { return lengths_; }
  const std::vector<Program>& programs() const { return programs_; }
  // Any of them.
  const Graph& graph() const { return programs_.back().main(); }

  // Of the numbers that `get` finds in each, of which there must be as many.
  std::optional<Lines> Fit(
      absl::FunctionRef<std::vector<int64_t>(const Graph&)> get) const;

  Lines ExtentsOf(ValueId value) const;

 private:
  bool AreOpsAlike(OpId id) const;

  std::vector<int64_t> lengths_;
  std::vector<Program> programs_;
};

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_CACHES_SAMPLES_H_
