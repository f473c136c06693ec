// What happens to a session with late weights when their file changes.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/late_weights/cases.h"
#include "sluice/tests/backends/testing.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

class LateFiles : public testing::Test {
 protected:
  // Rows that threads share, and that begin inside the checksums' blocks.
  static constexpr int64_t kRows = 8;
  static constexpr int64_t kRowLength = 50'001;
  static constexpr int64_t kRowBytes = 4 * kRowLength;
  static constexpr int64_t kTotal = 3 * kRowBytes;

  LateFiles() {
    fs::create_directories(folder_);
    Save();
  }
  ~LateFiles() override { fs::remove_all(folder_); }

  void Save() const {
    EXPECT_THAT(SaveSafetensors({{"table", table_}}, path_), Succeeds());
  }
  Tensor Table(Builder& b) const {
    return b.Constant(LoadSafetensors(path_).value().at("table"));
  }
  Program Lookup() const {
    Builder b;
    b.Output("row", Take(Table(b), b.Input("i", {kI64, {}})));
    return b.Build().value();
  }
  Session Open() const {
    return Session::Create(Lookup(), {.total_memory = kTotal}).value();
  }

  absl::Status CheckRow(Session& session, int64_t row) const {
    const absl::StatusOr<Outputs> outputs =
        session.Run({{"i", Array::Scalar(row)}});
    if (!outputs.ok()) return outputs.status();
    EXPECT_EQ((*outputs)[0].values<float>(),
              table_.values<float>().subspan(row * kRowLength, kRowLength));
    return absl::OkStatus();
  }

  int64_t MiddleOf(int64_t row) const {
    return static_cast<int64_t>(fs::file_size(path_)) -
           (kRows - row) * kRowBytes + kRowBytes / 2;
  }
  // Changes one bit, and leaves the file's size and time as they were.
  void Flip(int64_t offset) const {
    const auto time = fs::last_write_time(path_);
    {
      std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
      const int byte = file.seekg(offset).get();
      file.seekp(offset).put(static_cast<char>(byte ^ 1));
    }
    fs::last_write_time(path_, time);
  }

  static auto IsRefusedAs(const char* what) {
    return FailsWith(
        absl::StatusCode::kFailedPrecondition,
        absl::StrCat("table.safetensors\": the file has been ", what));
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / "late files";
  const fs::path path_ = folder_ / "table.safetensors";
  const Array table_ = SmallIntegers({kF32, {kRows, kRowLength}});
};

TEST_F(LateFiles, AChangedBitFailsJustTheRunsThatReadIt) {
  Session session = Open();
  Flip(MiddleOf(5));
  EXPECT_THAT(CheckRow(session, 4), Succeeds());
  EXPECT_THAT(CheckRow(session, 5), IsRefusedAs("overwritten"));
  EXPECT_EQ(session.variable_state(), VariableState::kUndefined);
  EXPECT_THAT(CheckRow(session, 6), Succeeds());
  Flip(MiddleOf(5));
  EXPECT_THAT(CheckRow(session, 5), Succeeds());
  // The first and the last byte of a row are read with those of its neighbours.
  for (const int64_t end : {-kRowBytes / 2, kRowBytes / 2 - 1}) {
    Flip(MiddleOf(7) + end);
    EXPECT_THAT(CheckRow(session, 7), IsRefusedAs("overwritten"));
    Flip(MiddleOf(7) + end);
  }
}

TEST_F(LateFiles, AWriteThroughASharedMappingIsNoticed) {
  const int file = open(path_.c_str(), O_RDWR);
  const size_t size = fs::file_size(path_);
  auto* bytes = static_cast<char*>(
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  // Only the first write to a page changes the file's time.
  volatile char& byte = bytes[MiddleOf(2)];
  byte = byte;
  Session session = Open();
  byte = static_cast<char>(byte ^ 1);
  EXPECT_THAT(CheckRow(session, 2), IsRefusedAs("overwritten"));
  munmap(bytes, size);
}

TEST_F(LateFiles, TruncationIsAnErrorAndNoCrash) {
  const Program program = Lookup();
  Session session = Open();
  fs::resize_file(path_, MiddleOf(3));
  EXPECT_THAT(CheckRow(session, 3), IsRefusedAs("truncated"));
  EXPECT_THAT(Session::Create(program, {.total_memory = kTotal}),
              IsRefusedAs("truncated"));
}

TEST_F(LateFiles, ASessionOutlivesTheNameOfItsFile) {
  const Program stale = Lookup();
  Session session = Open();
  Save();
  EXPECT_THAT(CheckRow(session, 1), Succeeds());
  EXPECT_THAT(Session::Create(stale, {.total_memory = kTotal}),
              IsRefusedAs("replaced"));
  fs::remove(path_);
  EXPECT_THAT(CheckRow(session, 2), Succeeds());
  EXPECT_THAT(Session::Create(stale, {.total_memory = kTotal}),
              IsRefusedAs("removed"));
}

TEST_F(LateFiles, AFileThatChangedAfterLoadingIsRefused) {
  const Program program = Lookup();
  std::ofstream(path_, std::ios::app) << "more";
  EXPECT_THAT(Session::Create(program, {.total_memory = kTotal}),
              IsRefusedAs("overwritten"));
}

TEST_F(LateFiles, AFailedFetchEndsAnEndlessLoopAndSendsNothingOfIt) {
  Builder b;
  const Tensor table = Table(b);
  const Tensor first = b.Input("i", {kI64, {}});
  const Tensor go = b.Constant(Array::Scalar(true));
  const auto pass = [&](const Tensor& i, const Tensor& rows) {
    b.Send("sums", Sum(Take(rows, i)));
    return std::vector<Tensor>{i >= 0, i + 1};
  };
  While(go, {b.Subgraph("pass", pass, first, table), {first, table}});
  b.Send("sums", Cast(first, kF32));
  Session session = SessionOf(b, {.total_memory = kTotal});
  Flip(MiddleOf(3));
  int sent = 0;
  const OutputStream sums = {"sums", [&](const Array&) {
                               ++sent;
                               return absl::OkStatus();
                             }};
  EXPECT_THAT(session.Run({{"i", Array::Scalar<int64_t>(0)}},
                          {.output_streams = {sums}}),
              IsRefusedAs("overwritten"));
  EXPECT_EQ(sent, 3);
}

TEST_F(LateFiles, ForksRunSideBySideAndOutliveTheirParent) {
  std::vector<Session> forks;
  {
    Session session = Open();
    for (int i = 0; i < 3; ++i) forks.push_back(session.Fork().value());
  }
  std::vector<std::jthread> threads;
  threads.reserve(forks.size());
  for (Session& fork : forks) {
    threads.emplace_back([&] {
      for (int64_t row = 0; row < kRows; ++row)
        EXPECT_THAT(CheckRow(fork, row), Succeeds());
    });
  }
}

TEST_F(LateFiles, AModelMayHaveMoreFilesThanAreKeptOpen) {
  constexpr int kFiles = 300;
  const auto descriptors = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
  };
  const int64_t before = descriptors();
  Builder b;
  const Tensor i = b.Input("i", {kI64, {}});
  std::vector<Tensor> found;
  std::vector<float> expected;
  for (int k = 0; k < kFiles; ++k) {
    const fs::path path = folder_ / absl::StrCat(k, ".safetensors");
    const Array table = SmallIntegers({kF32, {2000}}, k + 1);
    ASSERT_THAT(SaveSafetensors({{"t", table}}, path), Succeeds());
    found.push_back(Take(b.Constant(LoadSafetensors(path).value().at("t")), i));
    expected.push_back(table.values<float>()[1234]);
  }
  b.Output("y", Stack(found));
  Session session = SessionOf(b, {.total_memory = 100'000});
  EXPECT_GT(session.memory().late_weights.size(), 280);
  EXPECT_LE(descriptors(), before + 256);
  EXPECT_EQ(session.Run({{"i", Array::Scalar<int64_t>(1234)}}).value()[0],
            Floats(expected));
}

TEST_F(LateFiles, ASavedProgramReadsItsWeightsFile) {
  const conformance::Case test = conformance::LayersCase(100, 96, 6);
  const fs::path path = folder_ / "layers.sluice";
  ASSERT_THAT(SaveProgram(test.program, path), Succeeds());
  const Program program = LoadProgram(path).value();
  Session session = Session::Create(program, {.total_memory = 100'000}).value();
  const std::vector<LateWeight>& late = session.memory().late_weights;
  EXPECT_GE(late.size(), 5);
  EXPECT_THAT(Check(test, std::move(session)), Succeeds());
}

}  // namespace
}  // namespace sluice
