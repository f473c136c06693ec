// A program made ready for one device: scheduled, compiled, and with all of its
// memory allocated. A family of programs is made ready size by size.
//
// Any thread may call any method. Calls on one session take turns; to run side
// by side, give each thread a Fork(). A stream's callback that would have to
// wait for its own session gets an error instead.

#ifndef SLUICE_BACKENDS_SESSION_H_
#define SLUICE_BACKENDS_SESSION_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/buffer_view.h"      // IWYU pragma: export
#include "sluice/backends/device.h"           // IWYU pragma: export
#include "sluice/backends/memory_report.h"    // IWYU pragma: export
#include "sluice/backends/run_options.h"      // IWYU pragma: export
#include "sluice/backends/session_options.h"  // IWYU pragma: export
#include "sluice/backends/trace.h"            // IWYU pragma: export
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ir/program_family.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

struct NamedType {
  std::string name;
  TensorType type;

  bool operator==(const NamedType&) const = default;
};

struct NamedArray {
  std::string name;
  Array array;

  bool operator==(const NamedArray&) const = default;
};

// The results of a run, in the order of the program's outputs.
class Outputs {
 public:
  explicit Outputs(std::vector<NamedArray> arrays);

  int size() const { return static_cast<int>(arrays_.size()); }
  auto begin() const { return arrays_.begin(); }
  auto end() const { return arrays_.end(); }

  const Array& operator[](int index) const { return arrays_[index].array; }
  // An unknown name is an error that lists the known ones.
  absl::StatusOr<Array> Find(std::string_view name) const;

 private:
  std::vector<NamedArray> arrays_;
};

// What one entry point takes, gives and needs at one size.
struct PlanSummary {
  std::vector<NamedType> inputs;
  // Where a size depends on data, its extent is -1.
  std::vector<NamedType> outputs;
  std::vector<NamedType> input_streams;
  std::vector<NamedType> output_streams;
  MemoryReport memory;
};

class Session {
 public:
  // The session keeps what it needs of `program`, which it does not change.
  static absl::StatusOr<Session> Create(const Program& program,
                                        const SessionOptions& options = {});

  // One copy of the weights and variables, and one arena, serve every size. A
  // size is planned when it is first run or prepared.
  static absl::StatusOr<Session> Create(const ProgramFamily& family,
                                        const SessionOptions& options = {});

  // What memory() would be, without allocating or packing anything. With
  // `explain`, the report says why the peak is what it is.
  static absl::StatusOr<MemoryReport> PlanMemory(
      const Program& program, const SessionOptions& options = {},
      bool explain = false);
  static absl::StatusOr<MemoryReport> PlanMemory(
      const ProgramFamily& family, const SessionOptions& options = {},
      bool explain = false);

  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  Device device() const;

  // Its bytes hold for every entry point, and for every size within
  // SessionOptions::bounds. If a size has no upper bound, they are all 0.
  const MemoryReport& memory() const;

  // In the program's order. The variables are those of all entry points, and
  // the rest are the program's own. An extent that may vary is -1.
  absl::Span<const NamedType> inputs() const;
  absl::Span<const NamedType> outputs() const;
  absl::Span<const NamedType> variables() const;
  absl::Span<const NamedType> input_streams() const;
  absl::Span<const NamedType> output_streams() const;

  absl::Span<const std::string> entry_points() const;

  // Plans these sizes now, for this session and its forks, so that no run has
  // to. Any size that is left out is as in RunOptions::sizes.
  absl::StatusOr<PlanSummary> Prepare(const Sizes& sizes,
                                      std::string_view entry_point = "");

  // session.Run({{"x", x}, {"y", y}}), with every input once, in any order.
  // For a Program, it allocates the results and no other tensor.
  absl::StatusOr<Outputs> Run(absl::Span<const NamedArray> inputs,
                              const RunOptions& options = {});

  // Runs on the caller's buffers, in the order of inputs() and outputs(), and
  // allocates no tensor. Each lies on the session's device or on the host. An
  // output must not overlap another buffer or the arena. A refused call changes
  // nothing. For other entry points and sizes, Prepare gives their types.
  //
  // A model with caches allocates its masks. One whose sizes depend on data
  // allocates, and checks the outputs only once it knows their sizes.
  absl::Status RunInto(absl::Span<const BufferView> inputs,
                       absl::Span<const BufferView> outputs,
                       const RunOptions& options = {});

  // Of the latest run that began, which matters if it returned an error. The
  // outputs of RunInto are in the same state. The session is usable in any.
  VariableState variable_state() const;

  // A tensor of SessionOptions::watch, each time that the latest run computed
  // it, even if that failed. Of more than 1,024 values, the last are kept.
  absl::StatusOr<std::vector<Array>> Watched(std::string_view name);

  absl::StatusOr<Array> ReadVariable(std::string_view name);
  absl::Status WriteVariable(std::string_view name, const Array& value);

  // Every variable, as a safetensors file. Saving replaces the file atomically,
  // and copies one variable at a time. Loading refuses a file with other names
  // or types, and then changes nothing.
  absl::Status SaveCheckpoint(const std::filesystem::path& path);
  absl::Status LoadCheckpoint(const std::filesystem::path& path);

  // Saves only the listed variables, such as a model's trained weights.
  absl::Status SavePartialCheckpoint(const std::filesystem::path& path,
                                     absl::Span<const std::string> names);

  // Loads the listed variables, or with no list, all that the file has. The
  // others keep their values. Returns the names of those that it loaded.
  absl::StatusOr<std::vector<std::string>> LoadPartialCheckpoint(
      const std::filesystem::path& path,
      absl::Span<const std::string> names = {});

  // The positions that the caches hold, under OnnxOptions::keep_caches, or else
  // 0. Truncating drops the later ones, and 0 starts a new sequence.
  int64_t cache_length() const;
  absl::Status TruncateCaches(int64_t length);

  // A session that shares this one's weights and compiled code, and
  // may outlive it. It has its own arena (`arena`, as in SessionOptions, or a
  // new one) and its own variables and caches, which start from this one's.
  absl::StatusOr<Session> Fork(
      const std::optional<BufferView>& arena = std::nullopt);

 private:
  struct State;
  friend struct SessionFactory;

  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_H_
