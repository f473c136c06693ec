// Turns TensorProtos into arrays. Large ones stay in their files, deferred.

#ifndef SLUICE_PROTO_ONNX_TENSOR_READER_H_
#define SLUICE_PROTO_ONNX_TENSOR_READER_H_

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/onnx.pb.h"

namespace sluice::onnx {

class TensorReader {
 public:
  // For the tensors of the file at `path`.
  TensorReader(std::filesystem::path path, MappedFile file)
      : path_(std::move(path)), own_file_(std::move(file)) {}

  // Takes the data out of `proto`.
  absl::StatusOr<Array> Read(wire::TensorProto& proto);
  // The same for 4-bit integers, as a vector of bytes.
  absl::StatusOr<Array> ReadNibbles(wire::TensorProto& proto);

 private:
  absl::StatusOr<Array> ReadExternal(TensorType type,
                                     const wire::TensorProto& proto);
  absl::StatusOr<MappedFile> OpenExternal(const std::string& location) const;

  std::filesystem::path path_;
  MappedFile own_file_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_TENSOR_READER_H_
