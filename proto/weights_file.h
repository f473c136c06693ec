// The safetensors files that hold programs' large arrays.
//
// A weights file is named after its contents and never changes. So it can be
// written before the program that needs it without harming the program that it
// replaces, and programs in one folder share equal weights.

#ifndef SLUICE_PROTO_WEIGHTS_FILE_H_
#define SLUICE_PROTO_WEIGHTS_FILE_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice {

// Keeps other saves out of a folder while it lives, so that none removes
// weights that another is about to refer to.
class WeightsFolder {
 public:
  // The folder of the file at `program_path`.
  explicit WeightsFolder(std::string_view program_path);
  WeightsFolder(const WeightsFolder&) = delete;
  WeightsFolder& operator=(const WeightsFolder&) = delete;
  ~WeightsFolder();

  // The name of a file that holds `weights`, written unless it is there.
  absl::StatusOr<std::string> Store(
      const std::map<std::string, Array>& weights);

  // Removes the file if Store could have named it, and no file in the folder
  // mentions it. When in doubt, it stays.
  void RemoveIfUnused(std::string_view name) const;

  // Removes the file that Store wrote, if any, on the same terms.
  void Undo() const { RemoveIfUnused(written_); }

 private:
  std::string program_path_;
  std::filesystem::path folder_;
  int lock_;
  std::string written_;
};

// Maps the weights file `name` beside a program. A name that could lead out of
// the folder is refused.
absl::StatusOr<std::map<std::string, Array>> LoadWeights(
    std::string_view program_path, std::string_view name);

}  // namespace sluice

#endif  // SLUICE_PROTO_WEIGHTS_FILE_H_
