// Sluice's side of sizes.py. It opens a session of an ONNX model, and answers
// each line of its input with a line of JSON. sizes_peer.py has the commands,
// except for `weights`, which gives the bytes of weights held at some sizes.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/examples/command.h"
#include "sluice/sluice.h"

namespace sluice::benchmarks {
namespace {

using Arrays = std::map<std::string, Array>;

class Stopwatch {
 public:
  // Since the last call.
  double Lap() {
    const auto start = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ =
      std::chrono::steady_clock::now();
};

// In memory, so that no run waits for the file.
Arrays ReadArrays(const std::string& path) {
  Arrays arrays = OrExit(LoadSafetensors(path));
  for (auto& [name, array] : arrays) array.mutable_bytes();
  return arrays;
}

Outputs RunOn(Session& session, const Arrays& arrays) {
  std::vector<NamedArray> inputs;
  for (const NamedType& port : session.inputs()) {
    if (arrays.contains(port.name))
      inputs.push_back({port.name, arrays.at(port.name)});
  }
  return OrExit(session.Run(inputs));
}

Array Row(const std::vector<int64_t>& values) {
  return OrExit(Array::FromValues<int64_t>({1, std::ssize(values)}, values));
}

Sizes ReadSizes(std::istream& words) {
  Sizes sizes;
  for (std::string name; words >> name;) words >> sizes[name];
  return sizes;
}

class Server {
 public:
  Server(Session session, std::optional<Session> encoder, bool keeps_caches)
      : session_(std::move(session)),
        encoder_(std::move(encoder)),
        keeps_caches_(keeps_caches) {}

  std::string Answer(std::istream& words) {
    std::string command;
    words >> command;
    if (command == "run") return Run(words);
    if (command == "weights") return Weights(words);
    if (command == "generate") return Generate(words);
    return command == "prepare" ? Prepare(words) : Repeat(words);
  }

 private:
  std::string Run(std::istream& words) {
    std::string from;
    std::string to;
    words >> from >> to;
    const Arrays inputs = ReadArrays(from);
    Stopwatch watch;
    const Outputs outputs = RunOn(session_, inputs);
    const double seconds = watch.Lap();
    Arrays results;
    for (const auto& [name, array] : outputs) results[name] = array;
    if (!to.empty()) OrExit(SaveSafetensors(results, to));
    return absl::StrFormat("%f", seconds);
  }

  std::string Prepare(std::istream& words) {
    const Sizes sizes = ReadSizes(words);
    Stopwatch watch;
    OrExit(session_.Prepare(sizes));
    return absl::StrFormat("%f", watch.Lap());
  }

  std::string Weights(std::istream& words) {
    return absl::StrCat(
        OrExit(session_.Prepare(ReadSizes(words))).memory.weight_bytes);
  }

  // The model's one input is f32, and has sizes of up to `longest`.
  std::string Repeat(std::istream& words) {
    int64_t count = 0;
    int64_t longest = 1;
    words >> count >> longest;
    Stopwatch watch;
    for (; count > 0; --count) {
      NamedType port = session_.inputs()[0];
      for (int64_t& extent : port.type.shape) {
        if (extent < 0) extent = 1 + static_cast<int64_t>(random_() % longest);
      }
      RunOn(session_, {{port.name, OrExit(Array::Zeros(port.type))}});
    }
    return absl::StrFormat("%f", watch.Lap());
  }

  std::string Generate(std::istream& words) {
    std::string from;
    size_t most = 0;
    int64_t stop = -1;
    words >> from >> most >> stop;
    Arrays state = ReadArrays(from);
    std::vector<int64_t> fresh(state["input_ids"].values<int64_t>().begin(),
                               state["input_ids"].values<int64_t>().end());
    std::vector<int64_t> tokens;
    std::vector<double> seconds;
    Stopwatch watch;
    if (keeps_caches_) OrExit(session_.TruncateCaches(0));
    if (encoder_) {
      for (const auto& [name, array] : RunOn(*encoder_, state))
        state[name] = array;
    }
    for (int64_t length = 0;
         tokens.size() < most && (tokens.empty() || tokens.back() != stop);) {
      state["input_ids"] = Row(fresh);
      std::iota(fresh.begin(), fresh.end(), length);
      length += std::ssize(fresh);
      if (!keeps_caches_) {
        state["position_ids"] = Row(fresh);
        state["attention_mask"] = Row(std::vector<int64_t>(length, 1));
      }
      const Outputs outputs = RunOn(session_, state);
      for (const auto& [name, array] : outputs) {
        if (name.starts_with("present"))
          state["past_key_values" + name.substr(name.find('.'))] = array;
      }
      const absl::Span<const float> last =
          outputs[0].values<float>().last(outputs[0].shape().back());
      fresh = {
          tokens.emplace_back(std::ranges::max_element(last) - last.begin())};
      seconds.push_back(watch.Lap());
    }
    return absl::StrFormat(R"({"tokens": [%s], "seconds": [%s]})",
                           absl::StrJoin(tokens, ","),
                           absl::StrJoin(seconds, ","));
  }

  Session session_;
  std::optional<Session> encoder_;
  bool keeps_caches_;
  std::minstd_rand random_;  // NOLINT: the same sizes every time.
};

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  using namespace sluice;  // NOLINT(google-build-using-namespace)
  CLI::App app("Runs a model at many sizes, for sizes.py.");
  std::string path;
  std::string encoder_path;
  OnnxOptions import;
  std::vector<std::pair<std::string, int64_t>> bounds;
  app.add_option("MODEL", path)->required();
  app.add_option("--encoder", encoder_path);
  app.add_flag("--keep-caches", import.keep_caches);
  app.add_option("--bound", bounds, "A size's name, and its upper bound");
  std::string weights;
  const std::map<std::string, WeightFormat> formats = {
      {"f16", WeightFormat::kF16},
      {"q8", WeightFormat::kQ8},
      {"q4", WeightFormat::kQ4}};
  app.add_option("--weights", weights)->check(CLI::IsMember(formats));
  SessionOptions options = ParseFlags(app, argc, argv);

  std::optional<Session> encoder;
  if (!encoder_path.empty())
    encoder =
        OrExit(Session::Create(OrExit(ImportOnnx(encoder_path)), options));
  for (const auto& [name, most] : bounds) options.bounds[name].max = most;
  ProgramFamily family = OrExit(ImportOnnxFamily(path, import));
  if (!weights.empty()) family = NarrowWeights(family, formats.at(weights));
  benchmarks::Server server(OrExit(Session::Create(family, options)),
                            std::move(encoder), import.keep_caches);
  std::puts("{}");
  for (std::string line;
       std::fflush(stdout) == 0 && std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::puts(server.Answer(words).c_str());
  }
}
