// The tensors that a family's plans may read, by name.

#ifndef SLUICE_BACKENDS_SESSION_NAMED_TENSORS_H_
#define SLUICE_BACKENDS_SESSION_NAMED_TENSORS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/arguments.h"

namespace sluice {

class NamedTensors {
 public:
  // The caller's, which must outlive this.
  explicit NamedTensors(absl::Span<const NamedView> inputs);

  void Set(const std::string& name, const Array& array);
  void KeepOnly(absl::Span<const std::string> names);

  // Null if there is none.
  const BufferView* Find(const std::string& name) const;
  // Of one that is there. One of the caller's must lie on the host.
  absl::StatusOr<Array> AsArray(const std::string& name) const;

  // One of the right type for each port.
  absl::StatusOr<std::vector<BufferView>> For(
      absl::Span<const NamedType> ports) const;

 private:
  struct Held {
    BufferView view;
    std::optional<Array> owner;
  };

  absl::flat_hash_map<std::string, Held> tensors_;
};

// Gives the buffers for outputs of these types.
using PlaceOutputs = absl::FunctionRef<absl::StatusOr<std::vector<BufferView>>(
    absl::Span<const NamedType>)>;

// Zeros for each port, added to `arrays`.
absl::StatusOr<std::vector<BufferView>> AllocateOutputs(
    absl::Span<const NamedType> ports, std::vector<NamedArray>& arrays);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_NAMED_TENSORS_H_
