#include <iostream>

#include "sluice/tools/cli/command_line.h"

int main(int argc, char** argv) {
  return sluice::cli::Main({argv + 1, argv + argc}, std::cout, std::cerr);
}
