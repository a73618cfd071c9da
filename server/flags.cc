#include "server/flags.h"

#include <cstdio>
#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/api/version.h"

namespace quern {
namespace {

// Each is also a model option of the same name.
constexpr std::pair<const char*, const char*> kPolicyFlags[] = {
    {"device", "Where models run: cpu, cuda:N, or auto (the default) for a GPU if there is one"},
    {"fallback", "false refuses a model of which the GPU cannot run every node"},
    {"precision", "What a GPU may compute float32 in: float32 (the default), tf32 or float16"},
    {"tuning", "How algorithms are chosen: heuristic, cache or profile (the default)"},
    {"tuning_budget", "The longest that one load may spend tuning (30s)"},
    {"plan_idle_time", "How long an undeclared shape keeps its plan unused (1m)"},
    {"require", "Attributes that every algorithm must have"},
    {"forbid", "Attributes that no algorithm may have"},
    {"workspace_limit", "The most scratch memory that one algorithm may use, such as 8MiB"},
};

std::filesystem::path PluginsBesideProgram() {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  return program.parent_path().parent_path() / "lib/quern/plugins";
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
}

// 0 if none is given.
int64_t Limit(const std::string& text) {
  const absl::StatusOr<int64_t> bytes = text.empty() ? 0 : ParseBytes(text);
  Require(bytes.status());
  return *bytes;
}

}  // namespace

Flags Flags::Parse(int argc, char** argv) {
  Flags flags;
  flags.engine.plugin_folder = PluginsBesideProgram();
  std::string memory_limit, device_memory_limit;
  bool reproducible = false;

  CLI::App app("The Quern inference daemon.", "quernd");
  app.option_defaults()->always_capture_default();
  app.add_option("--host", flags.host, "The address to listen on");
  app.add_option("--grpc-port", flags.grpc_port, "0 takes any free port")
      ->check(CLI::Range(0, 65535));
  app.add_option("--metrics-port", flags.metrics_port, "0 takes any free port")
      ->check(CLI::Range(0, 65535));
  app.add_option("--data-dir", flags.engine.data_folder,
                 "Where to keep what should outlive a restart");
  app.add_option("--plugin-dir", flags.engine.plugin_folder, "Every .so file in it is loaded");
  app.add_option("--threads", flags.engine.threads, "0 uses every processor allowed")
      ->check(CLI::Range(0, 1024));
  app.add_option("--memory-limit", memory_limit,
                 "Such as 4GiB; by default 3/4 of the memory allowed");
  app.add_option("--device-memory-limit", device_memory_limit,
                 "The same for each GPU; by default 9/10 of its memory");
  app.add_option("--log-level", flags.log_level)
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  for (const auto& [name, help] : kPolicyFlags) {
    app.add_option_function<std::string>(
        absl::StrCat("--", absl::StrReplaceAll(name, {{"_", "-"}})),
        [&flags, name](const std::string& value) { flags.model_options[name] = value; }, help);
  }
  app.add_flag("--reproducible", reproducible, "The same bits in every run, restart and batch");
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    option->envname(absl::AsciiStrToUpper(
        absl::StrReplaceAll(option->get_name(), {{"--", "QUERN_"}, {"-", "_"}})));
  }
  app.set_version_flag("--version", kVersion);

  try {
    app.parse(argc, argv);
    if (reproducible) flags.model_options["reproducible"] = "true";
    Require(Policy::Parse(flags.model_options).status());
    flags.engine.memory_limit_bytes = Limit(memory_limit);
    flags.engine.accelerator_memory_limit_bytes = Limit(device_memory_limit);
  } catch (const CLI::Success& request) {
    std::exit(app.exit(request));
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "quernd: %s\n", error.what());
    std::exit(2);
  }
  return flags;
}

}  // namespace quern
