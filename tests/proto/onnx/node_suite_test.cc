// Runs the onnx package's node cases on the CPU. Each must either give the
// expected outputs or be listed in refusals.txt and refused as unsupported.

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/proto/onnx/node_cases.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// The tolerance of the suite's own runner.
bool IsClose(double actual, double expected) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= 1e-7 + 1e-3 * std::abs(expected);
}

absl::Status Compare(const Array& actual, const Array& expected) {
  if (actual == expected) return absl::OkStatus();
  if (actual.type() != expected.type() || !IsFloat(actual.dtype())) {
    return absl::DataLossError(absl::StrCat(actual, ", not ", expected));
  }
  const Array a = actual.Cast(kF64).value();
  const Array b = expected.Cast(kF64).value();
  for (int64_t i = 0; i < a.element_count(); ++i) {
    if (IsClose(a.values<double>()[i], b.values<double>()[i])) continue;
    return absl::DataLossError(absl::StrCat("element ", i, " is ",
                                            a.values<double>()[i], ", not ",
                                            b.values<double>()[i]));
  }
  return absl::OkStatus();
}

// A family takes as inputs what decides a shape, and sizes that depend on data.
absl::StatusOr<Outputs> RunAsFamily(const fs::path& folder) {
  SLUICE_ASSIGN_OR_RETURN(const ProgramFamily family,
                          ImportOnnxFamily(folder / "model.onnx"));
  SLUICE_ASSIGN_OR_RETURN(Session session,
                          Session::Create(family, {.threads = 1}));
  std::vector<NamedArray> inputs;
  for (const NamedType& port : session.inputs()) {
    const fs::path path =
        onnx::NodeCaseTensor(folder, "input", static_cast<int>(inputs.size()));
    SLUICE_ASSIGN_OR_RETURN(Array array, ReadOnnxTensor(path));
    inputs.push_back({port.name, std::move(array)});
  }
  return session.Run(inputs);
}

absl::Status CompareOutputs(const Outputs& outputs, const fs::path& folder) {
  EXPECT_FALSE(
      fs::exists(onnx::NodeCaseTensor(folder, "output", outputs.size())))
      << folder;
  for (int i = 0; i < outputs.size(); ++i) {
    SLUICE_ASSIGN_OR_RETURN(
        const Array expected,
        ReadOnnxTensor(onnx::NodeCaseTensor(folder, "output", i)));
    SLUICE_RETURN_IF_ERROR(
        Annotate(Compare(outputs[i], expected), "output ", i));
  }
  return absl::OkStatus();
}

absl::Status RunCase(const fs::path& folder) {
  const absl::StatusOr<onnx::NodeCase> found = onnx::ImportNodeCase(folder);
  if (!found.ok() &&
      !absl::StrContains(found.status().message(), onnx::kNeedsFamily))
    return found.status();
  if (!found.ok() ||
      found->program.main().inputs.size() < found->options.inputs.size()) {
    SLUICE_ASSIGN_OR_RETURN(const Outputs outputs, RunAsFamily(folder));
    SLUICE_RETURN_IF_ERROR(
        Annotate(CompareOutputs(outputs, folder), "as a family"));
    if (!found.ok()) return absl::OkStatus();
  }
  std::vector<NamedArray> inputs;
  for (const Graph::Input& input : found->program.main().inputs) {
    inputs.push_back({input.name, found->options.inputs.at(input.name)});
  }
  SLUICE_ASSIGN_OR_RETURN(Session session,
                          Session::Create(found->program, {.threads = 1}));
  SLUICE_ASSIGN_OR_RETURN(const Outputs outputs, session.Run(inputs));
  return CompareOutputs(outputs, folder);
}

// These expect the numbers of NumPy's generator. Stages.RandomOps* checks the
// distributions instead.
bool IsRandom(const std::string& name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") &&
          !absl::StrContains(name, "zero_ratio"));
}

// These expect their own rounding noise, 1.9e-7, where the result is exactly 0.
// OnnxOpEdges checks the inverse transform instead. And these expect a product
// to wrap, where the standard's text and ONNX Runtime saturate it.
bool HasWrongValues(const std::string& name) {
  return fnmatch("test_qlinearmatmul_?D_int8_*", name.c_str(), 0) == 0 ||
         name == "test_dft_inverse" || name == "test_dft_inverse_opset19";
}

std::set<std::string> ExpectedRefusals() {
  std::set<std::string> patterns;
  std::ifstream file("tests/proto/onnx/refusals.txt");
  for (std::string line; std::getline(file, line);) {
    if (!line.empty() && line.front() != '#') patterns.insert(line);
  }
  return patterns;
}

TEST(NodeSuite, EveryCasePassesOrIsRefusedAsListed) {
  const std::set<std::string> patterns = ExpectedRefusals();
  std::set<std::string> unused = patterns;
  const std::set<fs::path> folders = onnx::NodeCaseFolders();
  int passed = 0;
  for (const fs::path& folder : folders) {
    const std::string name = folder.filename();
    const auto pattern =
        std::ranges::find_if(patterns, [&](const std::string& p) {
          return fnmatch(p.c_str(), name.c_str(), 0) == 0;
        });
    const absl::Status status = RunCase(folder);
    passed += status.ok();
    if (IsRandom(name)) {
      EXPECT_TRUE(status.ok() || absl::IsDataLoss(status))
          << name << ": " << status;
    } else if (HasWrongValues(name)) {
      EXPECT_EQ(status.code(), absl::StatusCode::kDataLoss) << name;
    } else if (pattern == patterns.end()) {
      EXPECT_TRUE(status.ok()) << name << ": " << status;
    } else {
      EXPECT_TRUE(absl::IsUnimplemented(status)) << name << ": " << status;
      unused.erase(*pattern);
    }
  }
  EXPECT_THAT(unused, testing::IsEmpty());
  EXPECT_GE(passed, 1150);
  std::cout << passed << " of " << folders.size() << " cases pass\n";
}

// An op's own ops must not trip the check, as by counting on a clamped index.
TEST(NodeSuite, CheckingFindsNoFaultWhereResultsAreFinite) {
  int count = 0;
  for (const fs::path& folder : onnx::NodeCaseFolders()) {
    if (conformance::IsSanitized() && ++count % 16 != 0) continue;
    const absl::StatusOr<onnx::NodeCase> found = onnx::ImportNodeCase(folder);
    if (!found.ok()) continue;
    std::vector<NamedArray> inputs;
    for (const Graph::Input& input : found->program.main().inputs)
      inputs.push_back({input.name, found->options.inputs.at(input.name)});
    const auto run = [&](bool check) {
      return Session::Create(found->program, {.threads = 1, .check = check})
          .value()
          .Run(inputs);
    };
    const absl::Status status = run(true).status();
    if (status.ok()) continue;
    const auto is_finite = [](const NamedArray& output) {
      const Array wide = output.array.Cast(kF64).value();
      return std::ranges::all_of(wide.values<double>(),
                                 [](double x) { return std::isfinite(x); });
    };
    EXPECT_FALSE(std::ranges::all_of(run(false).value(), is_finite))
        << folder.filename() << ": " << status;
  }
}

}  // namespace
}  // namespace sluice
