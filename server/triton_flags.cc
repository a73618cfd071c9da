#include "server/triton_flags.h"

#include "CLI/CLI.hpp"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace quern {
namespace {

// They size Triton's pools and threads, or find its parts, and change no answer.
constexpr const char* kIgnoredFlags[] = {
    "--backend-config",
    "--backend-directory",
    "--buffer-manager-thread-count",
    "--cache-directory",
    "--cuda-memory-pool-byte-size",
    "--cuda-virtual-address-size",
    "--enable-peer-access",
    "--grpc-infer-allocation-pool-size",
    "--grpc-infer-response-compression-level",
    "--grpc-infer-thread-count",
    "--grpc-max-response-pool-size",
    "--host-policy",
    "--http-thread-count",
    "--id",
    "--metrics-interval-ms",
    "--min-supported-compute-capability",
    "--model-load-retry-count",
    "--model-load-thread-count",
    "--pinned-memory-pool-byte-size",
    "--repoagent-directory",
    "--strict-model-config",
};

struct Lack {
  // With commas between them.
  const char* flags;
  const char* reason;
  // Whether a value such as `false` or `off` asks for nothing.
  bool can_be_off = false;
};

constexpr Lack kLacks[] = {
    {"--allow-sagemaker,--allow-vertex-ai", "Quern lacks that endpoint", true},
    {"--cache-config,--response-cache-byte-size", "Quern has no response cache", true},
    {"--grpc-header-forward-pattern,--http-header-forward-pattern",
     "Quern passes no headers to models"},
    {"--grpc-restricted-protocol,--http-restricted-api",
     "Quern restricts calls with --admin-token-file and --inference-token-file"},
    {"--http-max-input-size", "Quern has one limit for gRPC and HTTP, --max-request-size"},
    {"--metrics-config", "Quern's metrics are fixed, and include histograms of latency"},
    {"--model-config-name", "Quern reads only config.pbtxt"},
    {"--model-load-gpu-limit", "Quern bounds a GPU's memory with --device-memory-limit"},
    {"--model-namespacing", "Quern has no model namespaces", true},
    {"--rate-limit,--rate-limit-resource", "Quern has no rate limiter", true},
    {"--reuse-grpc-port,--reuse-http-port", "Quern shares no port with other processes", true},
};

// They are gRPC's own settings, by gRPC's names. All take integers.
constexpr std::pair<const char*, const char*> kKeepaliveFlags[] = {
    {"--grpc-keepalive-time", "grpc.keepalive_time_ms"},
    {"--grpc-keepalive-timeout", "grpc.keepalive_timeout_ms"},
    {"--grpc-http2-max-pings-without-data", "grpc.http2.max_pings_without_data"},
    {"--grpc-http2-min-recv-ping-interval-without-data",
     "grpc.http2.min_ping_interval_without_data_ms"},
    {"--grpc-http2-max-ping-strikes", "grpc.http2.max_ping_strikes"},
};

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view other) { return absl::EqualsIgnoreCase(word, other); });
}

bool MeansOff(std::string_view word) { return IsOneOf(word, {"false", "off", "0"}); }
bool MeansOn(std::string_view word) { return IsOneOf(word, {"true", "on", "1"}); }

void AddIgnored(CLI::App& app, Flags& flags) {
  for (const char* name : kIgnoredFlags) {
    app.add_option_function<std::string>(
           name, [&flags, name](const std::string&) { flags.ignored.emplace_back(name); })
        ->take_last();
  }
  static constexpr const char* kNoCompletion = "--disable-auto-complete-config";
  app.add_flag_callback(kNoCompletion, [&flags] { flags.ignored.emplace_back(kNoCompletion); });
}

void AddRefused(CLI::App& app) {
  for (const Lack& lack : kLacks) {
    for (const std::string& name : CLI::detail::split(lack.flags, ',')) {
      app.add_option(name)->take_all()->each([&lack](const std::string& value) {
        if (!lack.can_be_off || !MeansOff(value)) throw CLI::ValidationError(lack.reason);
      });
    }
  }
}

void AddLogging(CLI::App& app, LogSettings& log) {
  app.add_option("--log-verbose", log.verbose_level)
      ->transform(CLI::Transformer({{"false", "0"}, {"true", "1"}}, CLI::ignore_case))
      ->check(CLI::Range(0, INT32_MAX));
  app.add_flag("--log-info", log.info);
  app.add_flag("--log-warning", log.warning);
  app.add_flag("--log-error", log.error);
}

// Triton had these before --trace-config.
void AddOlderTracing(CLI::App& app, TraceConfig& tracing) {
  for (const auto& [name, key] : {std::pair("--trace-level", "level"),
                                  {"--trace-rate", "rate"},
                                  {"--trace-count", "count"},
                                  {"--trace-file", "triton,file"},
                                  {"--trace-log-frequency", "triton,log-frequency"}}) {
    app.add_option(name)->take_all()->each([&tracing, key](const std::string& value) {
      if (const absl::Status set = tracing.Set(absl::StrCat(key, "=", value)); !set.ok())
        throw CLI::ValidationError(std::string(set.message()));
    });
  }
}

// Unlike --tls-cert, these leave HTTP as it is.
void AddGrpcTls(CLI::App& app, Flags& flags) {
  CLI::Option* certificate = app.add_option("--grpc-server-cert");
  CLI::Option* key = app.add_option("--grpc-server-key");
  CLI::Option* client_ca = app.add_option("--grpc-root-cert");
  for (const bool is_mutual : {false, true}) {
    const char* name = is_mutual ? "--grpc-use-ssl-mutual" : "--grpc-use-ssl";
    app.add_flag_callback(name,
                          [=, &flags] {
                            const auto file = [&](const CLI::Option* option) {
                              if (option->empty() || option->as<std::string>().empty())
                                throw CLI::RequiresError(name, option->get_name());
                              return option->as<std::string>();
                            };
                            flags.grpc.tls = {file(certificate), file(key),
                                              is_mutual ? file(client_ca) : ""};
                          })
        ->excludes("--tls-cert");
  }
}

void AddKeepalive(CLI::App& app, Flags& flags) {
  std::map<std::string, int>& arguments = flags.connections.channel_arguments;
  for (const auto& [name, argument] : kKeepaliveFlags) {
    app.add_option_function<int>(name,
                                 [&arguments, argument](int value) { arguments[argument] = value; })
        ->check(CLI::Range(0, INT32_MAX));
  }
  app.add_flag_callback("--grpc-keepalive-permit-without-calls",
                        [&arguments] { arguments["grpc.keepalive_permit_without_calls"] = 1; });
}

}  // namespace

void AddTritonFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group(kTritonGroup);
  app.add_option_function<int>("--exit-timeout-secs",
                               [&flags](int seconds) { flags.drain_time = absl::Seconds(seconds); })
      ->check(CLI::Range(0, INT32_MAX / 1000));
  AddLogging(app, flags.log);
  AddOlderTracing(app, flags.tracing);
  AddGrpcTls(app, flags);
  AddKeepalive(app, flags);
  AddIgnored(app, flags);
  AddRefused(app);
}

std::vector<std::string> RespellArguments(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    // A container's arguments often begin with it, since Triton's image runs any program.
    if (i == 1 && !word.starts_with('-') &&
        std::filesystem::path(word).filename() == "tritonserver") {
      continue;
    }
    const bool follows_name = !words.empty() && words.back().starts_with("--");
    const CLI::Option* named = follows_name ? app.get_option_no_throw(words.back()) : nullptr;
    if (named != nullptr && named->get_items_expected_max() == 0 &&
        (MeansOn(word) || MeansOff(word))) {
      absl::StrAppend(&words.back(), "=", word);
    } else {
      words.emplace_back(word);
    }
  }
  return words;
}

}  // namespace quern
