// Saves and loads programs.
//
// The extension chooses the form: .sluice is binary, and .txtpb and .json are
// the text and JSON forms of the same message. Arrays above 1 KiB go to a file
// weights-HASH.safetensors in the same folder, which must travel with it.

#ifndef SLUICE_PROTO_PROGRAM_FILE_H_
#define SLUICE_PROTO_PROGRAM_FILE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice {

// Equal programs give equal bytes. If a save fails or is killed, the program
// that was at `path` still loads; once it succeeds, that program's weights are
// removed, unless another file in the folder refers to them. A program that
// does not verify, or has a name that is not UTF-8, is refused.
absl::Status SaveProgram(const Program& program,
                         const std::filesystem::path& path);

// The result is verified. Its weights are mapped, not read: their file may be
// replaced or removed while they live, but not changed in place.
absl::StatusOr<Program> LoadProgram(const std::filesystem::path& path);

}  // namespace sluice

#endif  // SLUICE_PROTO_PROGRAM_FILE_H_
