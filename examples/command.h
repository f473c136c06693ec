// What the examples with a command line share.

#ifndef SLUICE_EXAMPLES_COMMAND_H_
#define SLUICE_EXAMPLES_COMMAND_H_

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/sluice.h"

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << "error: " << status.message() << "\n";
  std::exit(1);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

// Adds --device and --threads to `app`, and parses the command line.
inline sluice::SessionOptions ParseFlags(CLI::App& app, int argc, char** argv) {
  sluice::SessionOptions options;
  std::string device = "cpu";
  app.add_option("--device", device, "cpu or cuda[:N]")->capture_default_str();
  app.add_option("--threads", options.threads, "By default, one for each core");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  options.device = OrExit(sluice::Device::Parse(device));
  // `bazel run` starts elsewhere, but paths are meant from the user's folder.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
    std::filesystem::current_path(folder);
  }
  return options;
}

#endif  // SLUICE_EXAMPLES_COMMAND_H_
