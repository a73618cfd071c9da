// The `quern` command's arguments.
#include <array>
#include <functional>

#include "CLI/CLI.hpp"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/cli/commands.h"
#include "client/cli/credentials.h"
#include "openssl/crypto.h"

namespace quern::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    AddModelCommands();
    AddInfer();
    AddProfile();
    AddPlan();
    AddReport();
    AddState();
    AddCache();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      absl::FPrintF(stderr, "quern: %s (try --help)\n", Printable(error.what()));
      return 2;
    }
    const absl::Status status = Act();
    if (!status.ok()) absl::FPrintF(stderr, "quern: %s\n", Printable(status.message()));
    return status.ok() ? 0 : 1;
  }

 private:
  using Action = std::function<absl::Status(const Session&)>;

  absl::Status Act() const {
    ABSL_ASSIGN_OR_RETURN(const client::Credentials credentials,
                          ReadCredentials(credential_files_));
    return action_({client::Client(server_, credentials), json_});
  }

  CLI::App& Add(CLI::App& parent, const std::string& name, const std::string& help, Action action) {
    CLI::App& command = *parent.add_subcommand(name, help);
    command.add_option("--server", server_, "HOST:PORT or unix:PATH")
        ->envname("QUERN_SERVER")
        ->capture_default_str();
    command.add_option("--token-file", credential_files_.token, "Holds a bearer token")
        ->envname("QUERN_TOKEN_FILE");
    CLI::Option* ca =
        command.add_option("--tls-ca", credential_files_.ca, "Use TLS, and trust this CA")
            ->envname("QUERN_TLS_CA");
    command.add_option("--client-cert", credential_files_.certificate, "For mutual TLS")
        ->envname("QUERN_CLIENT_CERT")
        ->needs(ca);
    command.add_option("--client-key", credential_files_.key, "Its key")
        ->envname("QUERN_CLIENT_KEY")
        ->needs(ca);
    command.add_flag("--json", json_, "Print JSON instead of tables");
    command.callback([this, action = std::move(action)] { action_ = action; });
    return command;
  }

  void AddOption(CLI::App& command, const std::string& name, const std::string& help) {
    command.add_option_function<std::string>(
        "--" + absl::StrReplaceAll(name, {{"_", "-"}}),
        [this, name](const std::string& value) { options_[name] = value; }, help);
  }

  void AddPolicyOptions(CLI::App& command) {
    AddOption(command, "device", "cpu, cuda:N or auto");
    AddOption(command, "fallback", "false refuses a model of which the GPU cannot run every node");
    AddOption(command, "weigh_transfers",
              "false gives the GPU all that it can run, however little that is");
    AddOption(command, "precision", "float32, tf32, float16 or bfloat16");
    AddOption(command, "tuning", "heuristic, cache or profile");
    AddOption(command, "tuning_budget", "The longest to spend tuning, such as 30s");
    AddOption(command, "optimize", "false computes each node as written, into memory of its own");
    AddOption(command, "disable_passes", "Passes to leave out, with commas between them");
    AddOption(command, "require", "Attributes that every algorithm must have");
    AddOption(command, "forbid", "Attributes that no algorithm may have");
    AddOption(command, "workspace_limit",
              "The most scratch memory for one algorithm, such as 8MiB");
    command.add_flag_callback(
        "--reproducible", [this] { options_["reproducible"] = "true"; },
        "The same bits in every run, restart and batch");
    command.add_option("--pin", "NODE=ALGORITHM; may be repeated")
        ->take_all()
        ->each([this](const std::string& pin) {
          const size_t equals = pin.rfind('=');
          if (equals == std::string::npos)
            throw CLI::ValidationError("expected NODE=ALGORITHM, got " + pin);
          options_["pin." + pin.substr(0, equals)] = pin.substr(equals + 1);
        });
  }

  static CLI::Option* AddShapes(CLI::App& command, std::string& shapes, const char* separator,
                                const std::string& help) {
    return command.add_option("--shape", help)
        ->take_all()
        ->each([&shapes, separator](const std::string& text) {
          absl::StrAppend(&shapes, shapes.empty() ? "" : separator, text);
        });
  }

  // Returns the options that it adds, which exclude each other.
  static std::array<CLI::Option*, 3> AddRequestChoice(CLI::App& command, RequestChoice& choice) {
    CLI::Option* shapes =
        AddShapes(command, choice.shapes, " ",
                  "Input shapes such as x=8,3,224,224, or named axes such as sequence_length=128");
    CLI::Option* file =
        command
            .add_option_function<std::string>(
                "--request", [&choice](const std::string& path) { choice.npz_file = path; },
                "A .npz file of inputs, to follow through every stage")
            ->excludes(shapes);
    CLI::Option* last =
        command
            .add_flag(
                "--last", choice.last,
                "Follow the last request served, on made-up data; needs the administration token")
            ->excludes(shapes, file);
    return {shapes, file, last};
  }

  void AddModelCommands() {
    CLI::App& load =
        Add(app_, "load", "Upload a model, or replace one", [this](const Session& session) {
          if (!shapes_.empty()) options_["shapes"] = shapes_;
          return Load(session, file_, model_, options_);
        });
    load.add_option("file", file_, "A .onnx, .mge, .quern or .txtpb file")->required();
    load.add_option("--name", model_, "By default the file's name without its extension");
    AddShapes(load, shapes_, ";",
              "Shapes to tune at load, such as 'x=8,3,224,224 y=8'; may be repeated");
    AddOption(load, "plan_idle_time", "How long another shape keeps its plan unused (1m)");
    load.add_option(
            "--state",
            "INPUT=OUTPUT or INPUT, which each sequence keeps; may have a *, and be repeated")
        ->take_all()
        ->each([this](const std::string& pair) {
          absl::StrAppend(&options_["state"], options_["state"].empty() ? "" : ",", pair);
        });
    AddOption(load, "sequence_idle_time", "How long an idle sequence keeps that state (1m)");
    AddOption(load, "poison", "true fills memory with NaN before it is written");
    AddPolicyOptions(load);

    CLI::App& write =
        Add(app_, "export", "Write a model in Quern's own format",
            [this](const Session& session) { return Export(session, model_, file_); });
    write.add_option("model", model_)->required();
    write.add_option("file", file_, "A .quern or .txtpb file")->required();

    Add(app_, "unload", "Remove a model",
        [this](const Session& session) { return Unload(session, model_); })
        .add_option("model", model_)
        ->required();
    Add(app_, "list", "List the models", List);
    Add(app_, "devices", "List the devices and their plugins", Devices);
    Add(app_, "ready", "Succeed only if the daemon is ready, as a health check", Ready);
  }

  void AddInfer() {
    CLI::App& infer = Add(app_, "infer", "Run a model on .npz, .npy, JPEG or PNG files",
                          [this](const Session& session) { return Infer(session, infer_); });
    infer.add_option("model", infer_.model)->required();
    infer.add_option("inputs", infer_.inputs,
                     "FILE.npz with inputs by name, FILE in the model's order, NAME=FILE, or "
                     "values such as NAME=16000, NAME=1,2,3, NAME=true or NAME=text");
    CLI::Option* sequence = infer
                                .add_option("--sequence", infer_.step.id,
                                            "The id of the sequence that this is a step of")
                                ->check(CLI::PositiveNumber);
    infer.add_flag("--start", infer_.step.starts, "It is the first step")->needs(sequence);
    infer.add_flag("--end", infer_.step.ends, "It is the last step")->needs(sequence);
    infer
        .add_option("-o,--output", infer_.outputs,
                    "Write an output to [NAME=]FILE.npy; may be repeated")
        ->allow_extra_args(false);
    infer
        .add_option("--resize", infer_.picture.resize,
                    "Scale a picture's shorter side to this before cutting out the center")
        ->check(CLI::Range(1, 1 << 14));
    infer
        .add_option("--mean", infer_.picture.mean,
                    "Subtracted from pixels in 0..1; one value or R,G,B")
        ->delimiter(',')
        ->allow_extra_args(false);
    infer.add_option("--std", infer_.picture.std, "Then divides them; one value or R,G,B")
        ->delimiter(',')
        ->allow_extra_args(false);
    infer.add_option("--labels", infer_.labels_file, "A file with one class name a line");
    infer.add_option("--top", infer_.top, "Print this many classes of the first output (5)")
        ->check(CLI::PositiveNumber);
    infer.add_flag("--softmax", infer_.softmax, "Print the classes' scores as probabilities");
    infer
        .add_option("--repeat", infer_.repeat,
                    "Send this many requests, and print the median latency")
        ->check(CLI::Range(1, 1'000'000));
  }

  void AddProfile() {
    CLI::App& profile = Add(
        app_, "profile", "Time each node of a model, or one operator, with all its candidates",
        [this](const Session& session) {
          profile_.options = options_;
          if (!profile_.model.empty() && !options_.empty()) {
            return Mistake("a loaded model keeps the options of its load; give these with --op");
          }
          return Profile(session, profile_);
        });
    CLI::Option* model = profile.add_option("model", profile_.model);
    const auto [shapes, file, last] = AddRequestChoice(profile, profile_.request);
    profile.add_flag("--brief", profile_.brief, "One screen: where the time goes, and what to try");
    profile.add_option("--trace", profile_.trace_file, "Also write a timeline for Perfetto");
    CLI::Option* op = profile.add_option("--op", profile_.op, "An operator, such as Convolution")
                          ->excludes(model, shapes, file, last);
    profile
        .add_option("--input", profile_.operands, "[const:][TYPE:]EXTENTS, for each of its inputs")
        ->needs(op);
    profile.add_option("--attr", profile_.attributes, "NAME=VALUES, such as pads=1,1,1,1")
        ->needs(op);
    AddPolicyOptions(profile);
  }

  void AddPlan() {
    CLI::App& plan =
        Add(app_, "plan", "Show where each tensor will lie", [this](const Session& session) {
          plan_.options = options_;
          return Plan(session, plan_);
        });
    plan.add_option("model", plan_.model_or_file, "A loaded model, or a file")->required();
    AddRequestChoice(plan, plan_.request);
    plan.add_option(
        "--dump-passes", plan_.dump_passes,
        "List a file's graph after these passes, with commas between them, or after all");
    AddPolicyOptions(plan);
  }

  void AddReport() {
    CLI::App& report = Add(
        app_, "report", "Write a model's plan and profile as one web page",
        [this](const Session& session) { return Report(session, model_, report_request_, file_); });
    report.add_option("model", model_)->required();
    report.add_option("-o,--output", file_, "The HTML file")->required();
    AddRequestChoice(report, report_request_);
  }

  void AddState() {
    CLI::App& state =
        *app_.add_subcommand("state", "Manage a model's variables")->require_subcommand(1);
    const auto add = [&](const char* name, const char* help, auto action) -> CLI::App& {
      CLI::App& command = Add(state, name, help, [this, action](const Session& session) {
        return action(session, state_);
      });
      command.add_option("model", state_.model)->required();
      command.add_option("--model-version", state_.version, "By default the highest");
      return command;
    };
    CLI::App& get = add("get", "Print them", GetState);
    get.add_option("names", state_.items, "By default all");
    get.add_option("-o,--output", state_.outputs, "NAME=FILE.npy; may be repeated")
        ->allow_extra_args(false);
    add("set", "Change some at once", SetState)
        .add_option("values", state_.items, "NAME=FILE.npy or NAME=1,2,3")
        ->required();
    add("reset", "Give them their initial values", ResetState)
        .add_option("names", state_.items, "By default all");
  }

  void AddCache() {
    CLI::App& cache =
        *app_.add_subcommand("cache", "Manage the algorithm cache")->require_subcommand(1);
    Add(cache, "list", "List its records", ListCache);
    Add(cache, "export", "Write it to a file",
        [this](const Session& session) { return ExportCache(session, file_); })
        .add_option("file", file_)
        ->required();
    Add(cache, "import", "Add the records of a file",
        [this](const Session& session) { return ImportCache(session, file_); })
        .add_option("file", file_)
        ->required();
    Add(cache, "clear", "Forget every record", ClearCache);
  }

  CLI::App app_{"Talks to a Quern inference daemon.", "quern"};
  Action action_;
  std::string server_ = "127.0.0.1:8001";
  client::Credentials credential_files_;
  bool json_ = false;
  std::string model_, file_, shapes_;
  client::Options options_;
  InferArguments infer_;
  ProfileArguments profile_;
  PlanArguments plan_;
  RequestChoice report_request_;
  StateArguments state_;
};

}  // namespace
}  // namespace quern::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring the options throws.
int main(int argc, char** argv) {
  // OpenSSL would otherwise clean up at exit, while gRPC's threads still hold its state.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  return quern::cli::CommandLine().Run(argc, argv);
}
