#include "server/flags.h"

#include <cstdio>
#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "server/api/version.h"
#include "server/triton_flags.h"

namespace quern {
namespace {

// Each is also a model option of the same name.
constexpr std::pair<const char*, const char*> kPolicyFlags[] = {
    {"device", "Where models run: cpu, cuda:N, or auto (the default) for a GPU if there is one"},
    {"fallback", "false refuses a model of which the GPU cannot run every node"},
    {"weigh_transfers", "false gives the GPU all that it can run, however little that is"},
    {"precision",
     "What float32 may be computed in: float32 (the default), tf32, float16 or bfloat16"},
    {"tuning", "How algorithms are chosen: heuristic, cache or profile (the default)"},
    {"tuning_budget", "The longest that one load may spend tuning (30s)"},
    {"plan_idle_time", "How long an undeclared shape keeps its plan unused (1m)"},
    {"sequence_idle_time", "How long an idle sequence lasts in a model with the option state (1m)"},
    {"hang_time", "How long a Python worker that has work may be silent (5m)"},
    {"require", "Attributes that every algorithm must have"},
    {"forbid", "Attributes that no algorithm may have"},
    {"workspace_limit", "The most scratch memory that one algorithm may use, such as 8MiB"},
};

std::filesystem::path OwnLibraryFolder() {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  return program.parent_path().parent_path() / "lib/quern";
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
}

void AddSize(CLI::App& app, const std::string& name, int64_t& bytes, const std::string& help) {
  app.add_option_function<std::string>(
         name,
         [&bytes, name](const std::string& text) {
           const absl::StatusOr<int64_t> parsed = ParseBytes(text);
           if (!parsed.ok()) Require(InvalidArgument(name, ": ", parsed.status().message()));
           bytes = *parsed;
         },
         help)
      ->type_name("SIZE")
      ->default_str(bytes > 0 ? FormatBytes(bytes) : "");
}

// A number with no unit is refused, unless it has an implied one.
void AddDuration(CLI::App& app, const std::string& name, absl::Duration& time,
                 const std::string& help, const char* implied_unit = "") {
  // gRPC counts milliseconds in an int.
  static constexpr absl::Duration kLongest = absl::Milliseconds(INT32_MAX);
  const auto parse = [&time, name, implied_unit](const std::string& text) {
    const bool is_bare = std::ranges::all_of(text, absl::ascii_isdigit);
    if (absl::ParseDuration(is_bare ? text + implied_unit : text, &time) &&
        time >= absl::ZeroDuration() && time <= kLongest) {
      return;
    }
    Require(InvalidArgument(name, ": expected a duration such as 30s, of up to 24 days, got '",
                            text, "'"));
  };
  app.add_option_function<std::string>(name, parse, help)->type_name("DURATION");
}

void AddLog(CLI::App& app, LogSettings& log) {
  const auto set_level = [&log](const std::string& level) {
    log.verbose_level = level == "debug" ? 1 : 0;
    log.warning = level != "error";
    log.info = log.warning && level != "warning";
  };
  app.add_option_function<std::string>("--log-level", set_level)
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->default_str("info");
  app.add_option("--log-format", log.format)
      ->check(
          CLI::IsMember(std::vector<std::string>(std::begin(kLogFormats), std::end(kLogFormats))));
  app.add_option("--log-file", log.file, "Append the log to it, in place of standard error");
}

void AddTracing(CLI::App& app, TraceConfig& tracing) {
  app.add_option("--trace-config",
                 "A setting of tracing, such as level=TIMESTAMPS; it may be repeated")
      ->type_name("[MODE,]KEY=VALUE")
      ->take_all()
      ->each([&tracing](const std::string& setting) { Require(tracing.Set(setting)); });
}

void AddListening(CLI::App& app, Flags& flags) {
  app.add_option("--host", "The address to listen on")->type_name("TEXT")->default_val("127.0.0.1");
  for (const auto& [name, endpoint, allowed] :
       {std::tuple("http", &flags.http, &flags.allow_http),
        {"grpc", &flags.grpc, &flags.allow_grpc},
        {"metrics", &flags.metrics, &flags.allow_metrics}}) {
    app.add_option(absl::StrCat("--", name, "-port"), endpoint->port, "0 takes any free port")
        ->check(CLI::Range(0, 65535));
    app.add_option(absl::StrCat("--", name, "-address"), endpoint->host, "In place of --host");
    app.add_flag(absl::StrCat("--allow-", name), *allowed, "false turns it off");
  }
  app.add_flag("--allow-cpu-metrics", flags.hardware_metrics.cpu, "false leaves out nv_cpu_*");
  app.add_flag("--allow-gpu-metrics", flags.hardware_metrics.gpu,
               "false leaves out the GPUs' load");
  app.add_option("--http-socket", flags.http.socket, "A Unix socket to serve HTTP on too");
  app.add_option("--grpc-socket", flags.grpc.socket, "A Unix socket to serve gRPC on too");
  AddDuration(app, "--drain-time", flags.drain_time,
              "How long calls may take to finish after SIGTERM (30s)");
  // Triton's flags take milliseconds.
  AddDuration(app, "--grpc-max-connection-age", flags.connections.max_age,
              "When a client is asked to connect again, such as 60s; by default never", "ms");
  AddDuration(app, "--grpc-max-connection-age-grace", flags.connections.grace,
              "How long its calls may then take to finish; by default they have no limit", "ms");
}

void AddAccess(CLI::App& app, Flags& flags) {
  api::Endpoint::Tls& tls = flags.http.tls;
  CLI::Option* certificate =
      app.add_option("--tls-cert", tls.certificate, "A PEM chain, for gRPC and HTTP");
  certificate->needs(app.add_option("--tls-key", tls.key, "Its PEM key")->needs(certificate));
  app.add_option("--tls-client-ca", tls.client_ca, "Clients need a certificate from it")
      ->needs(certificate);
  api::Access::Settings& access = flags.access;
  app.add_option("--inference-token-file", access.inference_token_file,
                 "Calls need this bearer token");
  app.add_option("--admin-token-file", access.admin_token_file, "Administration needs this one");
  app.add_flag("--open-administration", access.open_administration,
               "Allow it without a token on an address other than loopback");
  app.add_option("--allowed-host", access.allowed_hosts,
                 "Names by which a proxy reaches a daemon on loopback")
      ->delimiter(',');
  app.add_flag("--allow-client-shm", flags.allow_client_shm,
               "Let clients pass tensors in shared memory");
}

void AddLimits(CLI::App& app, Flags& flags) {
  Engine::Settings& engine = flags.engine;
  ModelRegistry::Settings& models = flags.models;
  AddSize(app, "--memory-limit", engine.memory_limit_bytes,
          "Such as 4GiB; by default 3/4 of the memory allowed");
  AddSize(app, "--device-memory-limit", engine.accelerator_memory_limit_bytes,
          "The same for each GPU; by default 9/10 of its memory");
  AddSize(app, "--max-request-size", flags.max_request_bytes, "Of one gRPC message or HTTP body");
  AddSize(app, "--max-upload-size", models.max_upload_bytes, "Of one model's files together");
  AddSize(app, "--max-tensor-size", engine.limits.tensor_bytes, "Of one tensor");
  AddSize(app, "--weight-cache-size", engine.limits.weight_cache_bytes,
          "Of the packed weights in --data-dir");
  const CLI::Range positive(1, INT32_MAX);
  app.add_option("--max-nodes", models.graph_limits.nodes, "Of one graph")->check(positive);
  app.add_option("--max-image-pixels", engine.limits.image_pixels,
                 "Of one picture that a graph decodes")
      ->check(positive);
  // Each level takes some of the stack.
  app.add_option("--max-nesting", models.graph_limits.nesting, "Of functions, branches and loops")
      ->check(CLI::Range(0, 256));
  app.add_option("--max-queue-size", models.max_queue_size,
                 "Requests that may wait for one version of a model")
      ->check(positive);
  app.add_option("--max-plans", engine.limits.plans, "Signatures that one stage keeps plans for")
      ->check(positive);
}

void AddModelControl(CLI::App& app, Flags& flags) {
  using Mode = ModelControl::Mode;
  static const std::map<std::string, Mode> modes = {
      {"none", Mode::kNone}, {"poll", Mode::kPoll}, {"explicit", Mode::kExplicit}};
  ModelControl& control = flags.models.control;
  app.add_option_function<std::string>(
         "--model-control-mode",
         [&control](const std::string& name) { control.mode = modes.at(name); },
         "As in Triton; by default every model loads, and clients may load and unload")
      ->transform(CLI::IsMember(modes, CLI::ignore_case));
  app.add_option("--load-model", control.first_models, "One that explicit loads at start, or *")
      ->allow_extra_args(false)
      ->default_str("");
  AddDuration(app, "--repository-poll-secs", control.poll_interval,
              "How often poll looks for changes (15)", "s");
  app.add_flag("--exit-on-error", flags.exit_on_error, "Stop if a model fails to load at start");
}

void CheckModelControl(const ModelControl& control) {
  if (!control.first_models.empty() && control.mode != ModelControl::Mode::kExplicit)
    throw CLI::RequiresError("--load-model", "--model-control-mode=explicit");
  if (control.first_models.size() > 1 && control.loads_all_at_start())
    throw CLI::ValidationError("--load-model", "* means every model, so it must stand alone");
}

void AddModels(CLI::App& app, Flags& flags) {
  const auto add_repository = [&flags](const std::string& folder) {
    if (absl::StrContains(folder, "://"))
      throw CLI::ValidationError("Quern reads only local folders, so mount or copy " + folder);
    if (!folder.empty()) flags.models.repositories.emplace_back(folder);
  };
  app.add_option("--model-repository,--model-store,--model-repo",
                 "A folder of models in Triton's layout; it may be repeated")
      ->type_name("FOLDER")
      ->take_all()
      ->each(add_repository);
  AddModelControl(app, flags);
  app.add_option(
      "--python", flags.models.python.interpreter,
      "The interpreter for the repository's Python models, which are refused without it");
  app.add_option("--strict-readiness", flags.strict_readiness,
                 "false lets the daemon be ready although a model failed to load")
      ->expected(0, 1)
      ->default_str("true");
  app.add_option("--data-dir", flags.engine.data_folder,
                 "Where to keep what should outlive a restart");
  app.add_option("--import-cache", flags.cache_file,
                 "A file from `quern cache export`, to read before any model loads");
  app.add_option("--plugin-dir", flags.engine.plugin_folder, "Every .so file in it is loaded");
  app.add_option("--threads", flags.engine.threads, "0 uses every processor allowed")
      ->check(CLI::Range(0, 1024));
  Options& options = flags.models.default_options;
  for (const auto& [name, help] : kPolicyFlags) {
    app.add_option_function<std::string>(
        absl::StrCat("--", absl::StrReplaceAll(name, {{"_", "-"}})),
        [&options, name](const std::string& value) { options[name] = value; }, help);
  }
  app.add_flag_callback(
      "--reproducible", [&options] { options["reproducible"] = "true"; },
      "The same bits in every run, restart and batch");
}

// CLI11 passes over a variable whose value fails its flag's check. This has the flag refuse it.
void RefuseDroppedVariables(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string variable = option->get_envname();
    const char* value = std::getenv(variable.c_str());
    if (option->count() > 0 || value == nullptr || *value == '\0') continue;
    // Kubernetes sets QUERN_GRPC_PORT=tcp://10.0.0.1:8001 for a Service named quern-grpc.
    if (variable.ends_with("_PORT") && absl::StartsWith(value, "tcp://")) continue;
    option->add_result(std::string(value))->run_callback();
  }
}

}  // namespace

Flags Flags::Parse(int argc, char** argv) {
  Flags flags;
  flags.engine.plugin_folder = OwnLibraryFolder() / "plugins";
  flags.models.python.script = OwnLibraryFolder() / "python/start_worker.py";
  CLI::App app("The Quern inference daemon.", "quernd");
  app.option_defaults()->always_capture_default();
  AddLog(app, flags.log);
  AddTracing(app, flags.tracing);
  for (const auto& [group, add] : {std::pair("Models", &AddModels),
                                   {"Listening", &AddListening},
                                   {"Access", &AddAccess},
                                   {"Limits", &AddLimits}}) {
    app.option_defaults()->group(group);
    add(app, flags);
  }
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    option->envname(absl::AsciiStrToUpper(
        absl::StrReplaceAll(option->get_name(), {{"--", "QUERN_"}, {"-", "_"}})));
  }
  AddTritonFlags(app, flags);
  app.set_version_flag("--version", kVersion)->group(app.get_help_ptr()->get_group());

  try {
    const std::vector<std::string> words = RespellArguments(app, argc, argv);
    // CLI11 takes them from the back.
    app.parse(std::vector(words.rbegin(), words.rend()));
    RefuseDroppedVariables(app);
    if (!flags.allow_http && !flags.allow_grpc)
      throw CLI::ValidationError("--allow-http and --allow-grpc are both false");
    CheckModelControl(flags.models.control);
    Require(Policy::Parse(flags.models.default_options).status());
  } catch (const CLI::Success& request) {
    // They would double the help. A hidden flag has no name in errors, so they are hidden only now.
    for (CLI::Option* option : app.get_options()) {
      if (option->get_group() == kTritonGroup) option->group("");
    }
    std::exit(app.exit(request));
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "quernd: %s\n", error.what());
    std::exit(2);
  }
  for (api::Endpoint* endpoint : {&flags.http, &flags.grpc, &flags.metrics}) {
    if (endpoint->host.empty()) endpoint->host = app["--host"]->as<std::string>();
  }
  if (flags.grpc.tls.certificate.empty()) flags.grpc.tls = flags.http.tls;
  flags.max_request_bytes = std::min<int64_t>(flags.max_request_bytes, INT32_MAX);
  return flags;
}

}  // namespace quern
