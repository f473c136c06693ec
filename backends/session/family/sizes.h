// The sizes of a run: read from its inputs, and held to their bounds.

#ifndef SLUICE_BACKENDS_SESSION_FAMILY_SIZES_H_
#define SLUICE_BACKENDS_SESSION_FAMILY_SIZES_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/ir/family_definition.h"

namespace sluice {

// A family within its bounds.
class SizeSpace {
 public:
  // Refuses a bound on no size, and one that nothing is within.
  static absl::StatusOr<SizeSpace> Create(
      const ProgramFamily& family, std::map<std::string, SizeRange> bounds);

  const internal::FamilyDefinition& family() const {
    return family_.definition();
  }

  // All the sizes: from the inputs' shapes, else from `given`, else the least.
  // One that is out of bounds is refused by name.
  absl::StatusOr<Sizes> Read(absl::Span<const NamedView> inputs,
                             const Sizes& given) const;

  // Such a size follows from the others, and needs no bound.
  bool IsMaskLength(const std::string& name) const;

  // Whether every size has an upper bound.
  bool is_bounded() const;

  // The sizes of a bounded space that are likeliest to need the most memory,
  // with the largest first. If there are few, it gives them all.
  std::vector<Sizes> Extremes() const;

  // These sizes, with each 1 made a 2 where the bounds allow.
  Sizes AtLeastTwo(Sizes sizes) const;

  // The room in the caches for a run of these sizes. It is the same for all
  // runs if the sizes that matter are bounded.
  int64_t CapacityFor(const Sizes& sizes) const;

  // What to ask the family for. With caches, `is_general` leaves their length
  // open.
  internal::FamilyRequest RequestFor(Sizes sizes, int64_t capacity,
                                     bool is_general) const;

 private:
  SizeSpace(const ProgramFamily& family,
            std::map<std::string, SizeRange> bounds)
      : family_(family), bounds_(std::move(bounds)) {}

  SizeRange RangeOf(const std::string& name) const;
  int64_t LeastOf(const std::string& name) const;
  // Of the past and the new ones together.
  int64_t MostPositions() const;
  absl::Status CheckKnown(const std::string& name) const;
  absl::Status CheckBounds(const std::string& name, int64_t size) const;
  absl::Status ReadShape(const SymbolicInput& input, const Shape& shape,
                         const Sizes& given, Sizes& sizes) const;

  ProgramFamily family_;
  std::map<std::string, SizeRange> bounds_;
};

// "batch=8, length=128", for messages.
std::string SizesText(const Sizes& sizes);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FAMILY_SIZES_H_
