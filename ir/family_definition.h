// What stands behind a ProgramFamily: all that a session may ask of it.

#ifndef SLUICE_IR_FAMILY_DEFINITION_H_
#define SLUICE_IR_FAMILY_DEFINITION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ir/program_family.h"

namespace sluice::internal {

// Which of a family's programs is wanted.
struct FamilyRequest {
  Sizes sizes;
  // If positive, the caches are variables with room for this many positions.
  // Where `sizes` lacks their length, the program is to serve many lengths.
  int64_t capacity = 0;
};

// A size that depends on data ends a stage. The rest is another program, made
// for the size that was found. Tensors pass from stage to stage by name.
struct FamilyStage {
  struct Sequel {
    std::vector<std::string> deciding;  // Outputs, whose values `make` takes.
    std::vector<std::string> live;      // The tensors that later stages read.
    std::function<absl::StatusOr<FamilyStage>(absl::Span<const Array>)> make;
  };

  Program program;
  std::optional<Sequel> sequel;
  // For a request with a capacity: the lengths of the caches that it serves. It
  // takes the length as the i64 input Caches::kLengthInput.
  SizeRange lengths;
};

// Tensors that a model takes as its past, and gives back longer as its present.
struct Caches {
  static constexpr char kLengthInput[] = "sluice.cache_length";
  // Programs for fewer positions differ in form, and are made for one length.
  static constexpr int64_t kShortestGeneralLength = 2;

  struct Cache {
    std::string past;  // Also the name of its variable.
    std::string present;
    DType dtype = kF32;
    SymbolicShape shape;
    int axis = 0;
  };

  // An input with an axis that spans the past and the new positions.
  struct Mask {
    std::string name;
    int axis = 0;
    std::string size;
  };

  // The extent of each cache's axis with `positions`, and its others by
  // `sizes`.
  static TensorType TypeOf(const Cache& cache, const Sizes& sizes,
                           int64_t positions);
  int64_t Added(const Sizes& sizes) const;

  std::vector<Cache> all;
  std::vector<Mask> masks;
  std::string length;               // The size of the past.
  SymbolicShape::value_type added;  // The positions that a run adds.
  bool are_kept = false;            // Or else the caller passes them.
  // Inputs that a session with kept caches can make itself: a mask of ones, and
  // the numbers of the new positions along its last axis. Empty if there is
  // none.
  std::string mask_of_ones;
  std::string positions;
};

struct FamilyDefinition {
  // What all the programs have in common. An extent that may vary is -1.
  struct Outline {
    using Ports = std::vector<std::pair<std::string, TensorType>>;
    Ports inputs;
    Ports outputs;
    std::vector<Graph::Data> variables;
  };

  std::vector<SymbolicInput> inputs;
  std::vector<std::string> size_names;  // Sorted.
  // Inputs of any rank. Their sizes are named after their places.
  std::vector<std::string> shapeless_inputs;
  // If it is unset, one program stands for all.
  std::optional<Outline> outline;
  std::optional<Caches> caches;
  std::function<absl::StatusOr<FamilyStage>(const FamilyRequest&)> build;
};

// "x:0". It names the size of an axis that has no name, or that disagrees with
// the others of its name.
std::string PlaceName(std::string_view input, int64_t axis);

// `sizes` must have all that the input's shape names.
Shape ShapeAt(const SymbolicInput& input, const Sizes& sizes);

// The names in their shapes and `others`, sorted and each once.
std::vector<std::string> SizeNames(absl::Span<const SymbolicInput> inputs,
                                   std::vector<std::string> others);

}  // namespace sluice::internal

#endif  // SLUICE_IR_FAMILY_DEFINITION_H_
