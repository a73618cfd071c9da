#include "test/emulated_gpu/controls.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace quern::emulation {
namespace {

const char* Folder() { return std::getenv("QUERN_EMULATED_FOLDER"); }

}  // namespace

int64_t Setting(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoll(text) : otherwise;
}

bool FileExists(const std::string& name) {
  return Folder() != nullptr && std::filesystem::exists(std::filesystem::path(Folder()) / name);
}

std::string FirstLine(const std::string& name) {
  std::string line;
  if (FileExists(name)) std::getline(std::ifstream(std::filesystem::path(Folder()) / name), line);
  return line;
}

void Trace(const std::string& line) {
  if (Folder() != nullptr)
    std::ofstream(std::string(Folder()) + "/trace", std::ios::app) << line + "\n";
}

void Require(bool condition, const char* violation) {
  if (condition) return;
  std::fprintf(stderr, "emulated GPU: %s\n", violation);
  std::abort();
}

}  // namespace quern::emulation
