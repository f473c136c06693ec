// A GPT-2 of two layers, two heads and width 8, with seeded random weights.

#ifndef SLUICE_TESTS_EXAMPLES_TINY_GPT2_H_
#define SLUICE_TESTS_EXAMPLES_TINY_GPT2_H_

#include <cstdint>
#include <random>
#include <string>

#include "sluice/examples/gpt2.h"

namespace sluice {

inline gpt2::Model TinyGpt2(int64_t places = 24) {
  gpt2::Model model = {.layers = 2, .heads = 2};
  std::mt19937 random;
  auto add = [&](const std::string& name, const Shape& shape) {
    Array& array = model.weights[name] = Array::Zeros({kF32, shape}).value();
    for (float& value : array.mutable_values<float>()) {
      value = static_cast<float>(random() % 2001) / 1000 - 1;
    }
  };
  auto add_part = [&](const std::string& name, const Shape& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.back()});
    for (float& bias : model.weights[name + ".bias"].mutable_values<float>()) {
      bias /= 8;  // Large biases would make one token always win.
    }
  };
  add("wte.weight", {50, 8});
  add_part("ln_f", {8});
  for (const std::string layer : {"h.0.", "h.1."}) {
    add_part(layer + "ln_1", {8});
    add_part(layer + "attn.c_attn", {8, 24});
    add_part(layer + "attn.c_proj", {8, 8});
    add_part(layer + "ln_2", {8});
    add_part(layer + "mlp.c_fc", {8, 32});
    add_part(layer + "mlp.c_proj", {32, 8});
  }
  add("wpe.weight", {places, 8});
  return model;
}

}  // namespace sluice

#endif  // SLUICE_TESTS_EXAMPLES_TINY_GPT2_H_
