// Tensors and scheduling problems. Every input goes to all five loaders.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "sluice/ir/array.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem_files.h"
#include "sluice/tests/fuzz/exercise.h"
#include "sluice/tests/fuzz/mutate.h"
#include "sluice/tests/fuzz/target.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::fuzz {
namespace {

using onnx::wire::TensorProto;

// Larger problems would spend the time in the search.
constexpr int kMostNodesToSchedule = 14;

void AddTensorProtos(std::vector<std::string>& seeds) {
  for (int code = 1; code <= TensorProto::BFLOAT16; ++code) {
    TensorProto listed;
    listed.add_dims(2);
    listed.set_data_type(code);
    TensorProto raw = listed;
    raw.set_raw_data("12345678");
    TensorProto external = listed;
    external.set_data_location(TensorProto::EXTERNAL);
    for (const auto& [key, value] : std::map<std::string, std::string>{
             {"location", "data"}, {"offset", "3"}, {"length", "8"}}) {
      auto& entry = *external.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    listed.mutable_float_data()->Resize(2, 1);
    listed.mutable_double_data()->Resize(2, 1);
    listed.mutable_int32_data()->Resize(2, 1);
    listed.mutable_int64_data()->Resize(2, 1);
    listed.mutable_uint64_data()->Resize(2, 1);
    for (const TensorProto* proto : {&listed, &raw, &external}) {
      seeds.push_back(proto->SerializeAsString());
    }
  }
}

std::vector<std::string> DataSeeds() {
  std::vector<std::string> seeds = {
      "dag 1\nop a out 8 16 in after\nop b out 100 in 0 after\n"
      "op c out 7 in 1 after 0\nop d out 64 3 in 2 after\n"
      "op e out in 3 4 after 1\nop f out 9 in 0 5 after\nkeep 5 6\n",
      "id,lower,upper,size\na,0,3,4\nb,3,9,4\nc,0,9,4\nd,9,21,4\ne,2,10,7\n",
      "\xef\xbb\xbfsize;ID;upper;lower\r\n8;\"a;\"\"b\";4;1\r\n\r\n5;c;6;"
      "2\r\n"};
  Dice dice(0);
  const std::string path = WriteScratchFile("saved", "");
  for (DType dtype : kAllDTypes) {
    const Array array = WildArray({dtype, {2, 1, 3}}, dice);
    CHECK_OK(SaveNpy(array, path));
    const std::string npy = seeds.emplace_back(ReadWholeFile(path));
    seeds.push_back(
        absl::StrReplaceAll(npy, {{"'<", "'>"}, {"False", "True "}}));
    CHECK_OK(SaveSafetensors({{"a", array}, {"b", Array::Scalar(1.0)}}, path));
    seeds.push_back(ReadWholeFile(path));
  }
  AddTensorProtos(seeds);
  return seeds;
}

// Changes the text that follows a length of `width` bytes at `start`.
std::optional<std::string> MutateHeader(std::string_view input, size_t start,
                                        size_t width, std::string_view donor,
                                        Dice& dice) {
  uint64_t length = 0;
  std::memcpy(&length, input.data() + start, width);
  const std::string_view rest = input.substr(start + width);
  if (length > rest.size()) return std::nullopt;
  const std::string header = MutateText(rest.substr(0, length), donor, dice);
  std::string elements(rest.substr(length));
  if (dice.OneIn(4)) elements.resize(dice.Between(0, 6) << dice.Between(0, 3));
  length = header.size();
  return absl::StrCat(
      input.substr(0, start),
      std::string_view(reinterpret_cast<const char*>(&length), width), header,
      elements);
}

std::optional<std::string> MutateData(std::string_view input,
                                      std::string_view donor, Dice& dice) {
  if (dice.OneIn(3)) return std::nullopt;
  if (input.size() > 12 && input.starts_with("\x93NUMPY")) {
    return MutateHeader(input, 8, input[6] == 1 ? 2 : 4, donor, dice);
  }
  if (input.size() > 8 && input[8] == '{') {
    return MutateHeader(input, 0, 8, donor, dice);
  }
  TensorProto proto;
  if (!proto.ParseFromString(input)) return MutateText(input, donor, dice);
  TensorProto other;
  if (!other.ParseFromString(donor)) other = proto;
  MutateMessage(proto, other, dice);
  return proto.SerializeAsString();
}

// Reads every element.
bool Touch(const absl::StatusOr<Array>& array) {
  if (array.ok()) CHECK_OK(array->Cast(array->dtype() == kI8 ? kU8 : kI8));
  return array.ok();
}

void CheckPacking(const std::vector<scheduler::Lifetime>& lifetimes) {
  if (lifetimes.size() > kMostNodesToSchedule) return;
  CHECK(IsValidPacking(lifetimes, scheduler::Pack(lifetimes).value()));
}

bool TestData(std::string_view input) {
  const std::string path = WriteScratchFile("data", input);
  bool accepted = Touch(LoadNpy(path)) || Touch(ReadOnnxTensor(path));
  if (const auto arrays = LoadSafetensors(path); arrays.ok()) {
    for (const auto& [name, array] : *arrays) Touch(array);
    accepted = true;
  }
  if (const auto csv = scheduler::ParseLifetimes(input); csv.ok()) {
    CheckPacking(csv->lifetimes);
    accepted = true;
  }
  const auto dag = scheduler::ParseDag(input);
  if (dag.ok() && dag->problem.num_nodes <= kMostNodesToSchedule) {
    const scheduler::Ordering best = scheduler::Order(dag->problem).value();
    CHECK(IsValidOrder(dag->problem, best.order));
    CHECK(best.lower_bound_bytes <= best.peak_bytes);
    CheckPacking(Lifetimes(dag->problem, best.order));
  }
  return accepted || dag.ok();
}

}  // namespace

Target DataTarget() { return {"data", DataSeeds, MutateData, TestData}; }

}  // namespace sluice::fuzz
