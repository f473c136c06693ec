// Typed positions in a program's tables.

#ifndef SLUICE_IR_ID_H_
#define SLUICE_IR_ID_H_

#include <compare>
#include <cstdint>
#include <string>
#include <utility>

namespace sluice {

template <typename Tag>
class Id {
 public:
  // An id that names nothing.
  constexpr Id() = default;
  constexpr explicit Id(int64_t index) : index_(static_cast<int32_t>(index)) {}

  constexpr int32_t index() const { return index_; }
  constexpr bool valid() const { return index_ >= 0; }

  constexpr auto operator<=>(const Id&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Id id) {
    return Hash::combine(std::move(hash), id.index_);
  }
  template <typename Sink>
  friend void AbslStringify(Sink& sink, Id id) {
    sink.Append(std::to_string(id.index_));
  }

 private:
  int32_t index_ = -1;
};

using GraphId = Id<struct GraphTag>;  // Within a program.
using OpId = Id<struct OpTag>;        // Within a graph, in creation order.
using ValueId = Id<struct ValueTag>;  // Within a graph.

inline constexpr GraphId kMainGraph(0);

}  // namespace sluice

#endif  // SLUICE_IR_ID_H_
