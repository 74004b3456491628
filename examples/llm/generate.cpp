// Continues a list of token ids: generate SmolLM2-135M-Instruct 504 3575 282 4649 314

#include <cstdio>
#include <exception>
#include <string>

#include "treadle/llm.h"

namespace llm = treadle::llm;

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("usage: generate FOLDER_OR_GGUF TOKEN...\n", stderr);
    return 2;
  }
  llm::Tokens prompt;
  for (int i = 2; i < argc; ++i) prompt.push_back(std::stoi(argv[i]));

  const llm::Model model(argv[1], {.device = "auto"});
  for (const llm::Token token : model.generate(prompt, {.max_tokens = 16})) {
    std::printf("%d\n", token);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
