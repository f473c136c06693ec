// Numbers some of the buffers. A block's temporaries have ids that lie close
// together, so a table over their range is small, and much faster than hashing.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_BUFFER_NUMBERS_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_BUFFER_NUMBERS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

class BufferNumbers {
 public:
  static constexpr int32_t kNone = -1;

  // None has a number yet.
  explicit BufferNumbers(absl::Span<const Draft::Temporary> temporaries) {
    if (temporaries.empty()) return;
    const auto [first, last] =
        std::ranges::minmax_element(temporaries, {}, &Draft::Temporary::buffer);
    first_ = first->buffer.index();
    numbers_.assign(last->buffer.index() - first_ + 1, kNone);
  }

  void Set(BufferId temporary, int32_t number) {
    numbers_[temporary.index() - first_] = number;
  }

  // Of any buffer.
  int32_t operator[](BufferId buffer) const {
    const int64_t at = buffer.index() - first_;
    return at >= 0 && at < std::ssize(numbers_) ? numbers_[at] : kNone;
  }

 private:
  int64_t first_ = 0;
  std::vector<int32_t> numbers_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_BUFFER_NUMBERS_H_
