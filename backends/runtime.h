// Settings for the whole process. Sessions work without them, and those that
// are created after InitializeRuntime obey them.

#ifndef SLUICE_BACKENDS_RUNTIME_H_
#define SLUICE_BACKENDS_RUNTIME_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sluice {

// GPUs by their index in Device::Cuda: 1, {1, 2} or "1, 2". With none, all are
// usable. One id makes that GPU the default, several are the only usable ones,
// and -1 leaves only the CPU.
// NOLINTBEGIN(google-explicit-constructor): this is a parameter type.
class GpuIds {
 public:
  GpuIds() = default;
  GpuIds(int id) : GpuIds(std::vector{id}) {}
  GpuIds(std::initializer_list<int> ids) : GpuIds(std::vector(ids)) {}
  GpuIds(std::vector<int> ids);
  GpuIds(std::string_view text);
  GpuIds(const std::string& text) : GpuIds(std::string_view(text)) {}
  GpuIds(const char* text) : GpuIds(std::string_view(text)) {}

  // Why the text or the list is malformed, or success.
  const absl::Status& status() const { return status_; }
  const std::vector<int>& ids() const { return ids_; }

  bool operator==(const GpuIds&) const = default;

 private:
  std::vector<int> ids_;
  absl::Status status_;
};
// NOLINTEND(google-explicit-constructor)

struct RuntimeOptions {
  GpuIds gpus;
  // The fraction, in (0, 1], of each selected GPU's memory that all sessions
  // together may hold. With no selection, it applies to every GPU.
  std::optional<double> gpu_memory_limit;
  // If false, a session computes on the calling thread alone.
  bool allow_parallel_threads = true;

  bool operator==(const RuntimeOptions&) const = default;
};

// Takes effect once. A later call changes nothing, and logs a warning if its
// options differ. A call that fails does not count. Any thread may call it, but
// it may set CUDA_VISIBLE_DEVICES, which no other thread may be reading.
absl::Status InitializeRuntime(const RuntimeOptions& options = {});

// The options that took effect, if any have.
std::optional<RuntimeOptions> InitializedRuntime();

}  // namespace sluice

#endif  // SLUICE_BACKENDS_RUNTIME_H_
