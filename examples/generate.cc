// Continues a list of token ids with GPT-2, which gpt2.cc builds.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/examples/command.h"
#include "sluice/examples/gpt2.h"
#include "sluice/sluice.h"

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  CLI::App app("Prints the token ids that GPT-2 puts after a prompt.");
  std::string path;
  std::vector<int64_t> prompt;
  int most = 32;
  std::optional<int64_t> stop;
  app.add_option("MODEL", path, "A folder: model.safetensors and config.json")
      ->required();
  app.add_option("TOKEN", prompt, "The prompt's ids")
      ->required()
      ->delimiter(',');
  app.add_option("--max-new-tokens", most)
      ->check(CLI::Range(1, std::numeric_limits<int>::max(), "POSITIVE"))
      ->capture_default_str();
  app.add_option("--stop-token", stop, "By default, the end of text; -1: none");
  app.footer("Example: generate distilgpt2 15496 11 616 1438 318");
  const sluice::SessionOptions options = ParseFlags(app, argc, argv);

  gpt2::Model model = OrExit(gpt2::Load(path));
  model.stop_token = stop.value_or(model.stop_token);
  const sluice::Program program = OrExit(
      gpt2::BuildDecoder(model, std::ssize(prompt), std::ssize(prompt) + most));
  sluice::Session decoder = OrExit(sluice::Session::Create(program, options));

  const auto start = std::chrono::steady_clock::now();
  const std::vector<int64_t> tokens =
      OrExit(gpt2::Generate(model, decoder, prompt));
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  std::cout << absl::StrJoin(tokens, " ") << "\n";
  std::cerr << absl::StrFormat("%d tokens in %.3f s, in an arena of %d bytes\n",
                               tokens.size(), time.count(),
                               decoder.memory().arena_bytes);
}
