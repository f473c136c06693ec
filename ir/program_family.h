// A program for each size.
//
// A Program has static shapes. A family makes one for whatever sizes it is
// asked about, so one session can serve them all:
//
//   const ProgramFamily family({{"x", {"batch", 64}}}, [&](const Sizes& sizes)
//   {
//     Builder b;
//     const Tensor x = b.Input("x", {kF32, {sizes.at("batch"), 64}});
//     b.Output("y", MatMul(x, b.Constant(weights)));
//     return std::move(b).Build();
//   });

#ifndef SLUICE_IR_PROGRAM_FAMILY_H_
#define SLUICE_IR_PROGRAM_FAMILY_H_

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice {

namespace internal {
struct FamilyDefinition;
}  // namespace internal

// By name: {{"batch", 8}, {"length", 128}}.
using Sizes = std::map<std::string, int64_t>;

// Both ends are included.
struct SizeRange {
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();

  bool Contains(int64_t size) const { return size >= min && size <= max; }
  bool operator==(const SizeRange&) const = default;
};

// Each extent is a number, or the name of a size.
using SymbolicShape = std::vector<std::variant<int64_t, std::string>>;

struct SymbolicInput {
  std::string name;
  SymbolicShape shape;
};

// A shared handle, which never changes.
class ProgramFamily {
 public:
  using Build = std::function<absl::StatusOr<Program>(const Sizes&)>;

  // A run's sizes are read from `inputs`, which need list only those that vary.
  // `other_sizes` are those that no input shows: see RunOptions::sizes.
  //
  // A session calls `build` whenever it meets new sizes, one call at a time.
  // All its programs must have the same variables and entry points.
  ProgramFamily(std::vector<SymbolicInput> inputs, Build build,
                const std::vector<std::string>& other_sizes = {});

  explicit ProgramFamily(internal::FamilyDefinition definition);

  // A move copies, so that no handle is ever empty.
  ProgramFamily(const ProgramFamily&) = default;
  ProgramFamily& operator=(const ProgramFamily&) = default;

  // In alphabetical order.
  const std::vector<std::string>& size_names() const;

  const internal::FamilyDefinition& definition() const { return *definition_; }

 private:
  std::shared_ptr<const internal::FamilyDefinition> definition_;
};

}  // namespace sluice

#endif  // SLUICE_IR_PROGRAM_FAMILY_H_
