// Turns an ONNX model into a Program, or into a family of them.
//
// A Program's shapes are static, so the model's shape arithmetic is worked out
// here, for one set of sizes at a time. Whatever cannot be expressed exactly is
// refused by name.

#ifndef SLUICE_PROTO_ONNX_IMPORT_H_
#define SLUICE_PROTO_ONNX_IMPORT_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ir/program_family.h"
#include "sluice/proto/onnx/user_op.h"  // IWYU pragma: export

namespace sluice {

struct OnnxOptions {
  // The sizes of the model's symbolic dimensions: {{"batch_size", 1}}.
  std::map<std::string, int64_t> dims;

  // Examples of any of the model's inputs, by name; other names are refused.
  // Their shapes fix the dimensions that they have. An input whose values
  // decide a shape becomes a constant, and so is not an input of the program.
  std::map<std::string, Array> inputs;

  // Lets the products of an f16 model round their operands and results to f16,
  // which on a GPU is much faster and takes half the memory. Otherwise they
  // compute in f32, as ONNX Runtime's do on a CPU.
  bool allow_f16_products = false;

  // Of the random ops. Each run draws new numbers, and sessions with one seed
  // draw the same.
  uint64_t seed = 0;

  // For a family: the model's past and present tensors stay in the session, and
  // are none of its inputs and outputs. Its "attention_mask" and "position_ids"
  // may then be left out.
  bool keep_caches = false;

  // For a family: the present output of each past input. By default, an input
  // "past..." or "past_key_values..." goes with the output "present...". An
  // empty map has them treated as any other tensors.
  std::optional<std::map<std::string, std::string>> caches = {};

  // Keeps each float initializer as a constant of its own name, which Embed can
  // make a variable. Otherwise some are folded into others.
  bool for_training = false;

  // Your own functions, by "domain.Name", or by "Name" in the standard domain.
  // They come before Sluice's and the model's.
  std::map<std::string, OnnxOp> ops = {};
};

// The program has the model's inputs and outputs, in order and by name; if "y"
// is listed again, that is "y.2". An input that has an initializer is a
// constant, unless `options.inputs` has it. External data must lie in the
// model's folder or below it.
//
// A valid model that Sluice cannot express gives kUnimplemented. The message
// lists all that blocks the import, and what to try.
absl::StatusOr<Program> ImportOnnx(const std::filesystem::path& path,
                                   const OnnxOptions& options = {});

// The same for every size of the dimensions that `options.dims` leaves open,
// and for sizes that depend on data. Of `options.inputs` only the names count.
// A fault that needs shapes to be seen shows when a size is planned.
absl::StatusOr<ProgramFamily> ImportOnnxFamily(
    const std::filesystem::path& path, const OnnxOptions& options = {});

// Reads a file that holds one ONNX TensorProto, usually named *.pb.
absl::StatusOr<Array> ReadOnnxTensor(const std::filesystem::path& path);

}  // namespace sluice

#endif  // SLUICE_PROTO_ONNX_IMPORT_H_
