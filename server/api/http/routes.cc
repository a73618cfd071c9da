#include "server/api/http/routes.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/util/json_util.h"
#include "server/api/http/inference_routes.h"
#include "server/api/http/json_requests.h"
#include "server/api/http/json_text.h"
#include "server/api/http/settings_routes.h"
#include "server/api/model_messages.h"
#include "server/api/plan_messages.h"
#include "server/api/quern_messages.h"

namespace quern::api {
namespace {

using Answer = absl::StatusOr<HttpReply>;

struct Call {
  MemoryBudget& memory() const { return request.memory; }
  // For the routes that also take no body.
  std::string_view json() const { return request.body.empty() ? "{}" : request.body; }

  Core& core;
  const HttpRequest& request;
  // From the path. The name is a model's or a region's.
  std::string name, version;
};

template <typename Message>
Answer AsJson(const absl::StatusOr<Message>& message) {
  ABSL_RETURN_IF_ERROR(message.status());
  return HttpReply::Json(*message);
}

Answer AsArray(const std::vector<std::string>& items) {
  return HttpReply{.body = absl::StrCat("[", absl::StrJoin(items, ","), "]")};
}

Answer Done(const absl::Status& status) {
  ABSL_RETURN_IF_ERROR(status);
  return HttpReply();
}

// Triton's clients read the status, and KServe's the body.
Answer Truth(std::string_view question, bool value) {
  return HttpReply{value ? 200 : 400,
                   absl::StrCat("{\"", question, "\":", value ? "true" : "false", "}")};
}

absl::Status ParseBody(const Call& call, google::protobuf::Message& message) {
  ABSL_RETURN_IF_ERROR(CheckStartsAsObject(call.json()));
  return google::protobuf::util::JsonStringToMessage(call.json(), &message,
                                                     {.ignore_unknown_fields = true});
}

template <Answer (*kServe)(Core&, const HttpRequest&, const ModelInPath&)>
Answer RunModel(const Call& call) {
  return kServe(call.core, call.request, {call.name, call.version});
}

Answer ListModels(const Call& call) {
  inference::RepositoryIndexRequest request;
  ABSL_RETURN_IF_ERROR(ParseBody(call, request));
  const inference::RepositoryIndexResponse index = Index(call.core.models, request.ready());
  std::vector<std::string> entries;
  entries.reserve(index.models_size());
  for (const auto& entry : index.models()) entries.push_back(HttpReply::Json(entry).body);
  return AsArray(entries);
}

Answer LoadModel(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(Reservation tree,
                        call.memory().Reserve(3 * std::ssize(call.json()), "the parsed JSON"));
  ABSL_ASSIGN_OR_RETURN(inference::RepositoryModelLoadRequest request,
                        ParseLoadRequest(call.json()));
  tree.reset();
  ABSL_ASSIGN_OR_RETURN(Reservation parsed,
                        ReserveParsed(request, std::ssize(call.json()), call.memory()));
  request.set_model_name(call.name);
  return Done(Load(call.core.models, std::move(request), std::move(parsed), call.request.caller));
}

Answer UnloadModel(const Call& call) {
  // Clients send all sorts of bodies, so one that cannot be read asks for nothing.
  inference::RepositoryModelUnloadRequest request =
      ParseUnloadRequest(call.json().substr(0, 4096))
          .value_or(inference::RepositoryModelUnloadRequest());
  request.set_model_name(call.name);
  return Done(Unload(call.core.models, request));
}

// A GET only reads.
std::string_view ChangesIn(const Call& call) {
  return call.request.method == "GET" ? "{}" : call.json();
}

Answer LogRoute(const Call& call) { return ServeLogSettings(ChangesIn(call)); }
Answer TraceRoute(const Call& call) {
  return ServeTraceSettings(call.core, call.name, ChangesIn(call));
}

Answer ListRegions(const Call& call) {
  ABSL_ASSIGN_OR_RETURN(const auto status, call.core.shared_memory.Describe(call.name));
  std::vector<std::string> entries;
  entries.reserve(status.regions_size());
  for (const auto& [name, region] : status.regions())
    entries.push_back(HttpReply::Json(region).body);
  return AsArray(entries);
}

Answer RegisterRegion(const Call& call) {
  inference::SystemSharedMemoryRegisterRequest request;
  ABSL_RETURN_IF_ERROR(ParseBody(call, request));
  request.set_name(call.name);
  return Done(call.core.shared_memory.Register(request));
}

Answer UnregisterRegion(const Call& call) {
  call.core.shared_memory.Unregister(call.name);
  return HttpReply();
}

Answer ShowStatistics(const Call& call) {
  return AsJson(StatisticsOf(call.core.models, call.name, call.version));
}

template <typename Request>
Request AboutModel(const Call& call) {
  Request request;
  request.set_model_name(call.name);
  request.set_shapes(call.request.shapes);
  return request;
}

struct Route {
  // MODEL is a NAME, and then perhaps "versions" and a version.
  std::string_view method, pattern;
  Role role;
  Answer (*serve)(const Call&);
  bool awaits_model = false;
};
constexpr bool kAwaitsModel = true;

constexpr Route kRoutes[] = {
    {"POST", "/v2/models/MODEL/infer", Role::kUser, RunModel<ServeInfer>, kAwaitsModel},
    {"POST", "/v2/models/MODEL/generate", Role::kUser, RunModel<ServeGenerate>, kAwaitsModel},
    {"POST", "/v2/models/MODEL/generate_stream", Role::kUser, RunModel<ServeGenerateStream>,
     kAwaitsModel},
    {"GET", "/v2/health/live", Role::kAnyone, [](const Call&) { return Truth("live", true); }},
    {"GET", "/v2/health/ready", Role::kAnyone,
     [](const Call& c) { return Truth("ready", c.core.ready()); }},
    {"GET", "/v2", Role::kUser,
     [](const Call& c) -> Answer { return HttpReply::Json(ServerMetadata(c.core)); }},
    {"GET", "/v2/models/stats", Role::kUser, ShowStatistics},
    {"GET", "/v2/models/MODEL/stats", Role::kUser, ShowStatistics, kAwaitsModel},
    {"GET", "/v2/models/MODEL", Role::kUser,
     [](const Call& c) { return AsJson(Metadata(c.core.models, c.name, c.version)); },
     kAwaitsModel},
    {"GET", "/v2/models/MODEL/ready", Role::kUser,
     [](const Call& c) { return Truth("ready", IsReady(c.core.models, c.name, c.version)); }},
    {"GET", "/v2/models/MODEL/config", Role::kUser,
     [](const Call& c) { return AsJson(Config(c.core.models, c.name, c.version)); }, kAwaitsModel},
    {"POST", "/v2/repository/index", Role::kUser, ListModels},
    {"POST", "/v2/repository/models/NAME/load", Role::kAdministrator, LoadModel},
    {"POST", "/v2/repository/models/NAME/unload", Role::kAdministrator, UnloadModel},
    {"GET", "/v2/logging", Role::kAdministrator, LogRoute},
    {"POST", "/v2/logging", Role::kAdministrator, LogRoute},
    {"GET", "/v2/trace/setting", Role::kAdministrator, TraceRoute},
    {"POST", "/v2/trace/setting", Role::kAdministrator, TraceRoute},
    {"GET", "/v2/models/NAME/trace/setting", Role::kAdministrator, TraceRoute},
    {"POST", "/v2/models/NAME/trace/setting", Role::kAdministrator, TraceRoute},
    {"GET", "/v2/systemsharedmemory/status", Role::kUser, ListRegions},
    {"GET", "/v2/systemsharedmemory/region/NAME/status", Role::kUser, ListRegions},
    {"POST", "/v2/systemsharedmemory/region/NAME/register", Role::kUser, RegisterRegion},
    {"POST", "/v2/systemsharedmemory/region/NAME/unregister", Role::kUser, UnregisterRegion},
    {"POST", "/v2/systemsharedmemory/unregister", Role::kUser, UnregisterRegion},
    {"POST", "/v2/cudasharedmemory/unregister", Role::kUser,
     [](const Call&) { return Done(absl::OkStatus()); }},
    {"GET", "/quern/v1/devices", Role::kUser,
     [](const Call& c) -> Answer { return HttpReply::Json(Devices(c.core.models.engine())); }},
    {"GET", "/quern/v1/models/NAME/plan", Role::kUser,
     [](const Call& c) {
       return AsJson(DescribePlan(c.core.models, AboutModel<v1::PlanModelRequest>(c),
                                  {.cancelled = c.request.caller.has_left}));
     },
     kAwaitsModel},
    {"GET", "/quern/v1/models/NAME/profile", Role::kUser,
     [](const Call& c) {
       return AsJson(Profile(c.core.models, AboutModel<v1::ProfileModelRequest>(c),
                             {.cancelled = c.request.caller.has_left}));
     },
     kAwaitsModel},
};

struct Match {
  const Route* route;
  std::string_view name, version;
};

std::optional<Match> MatchPath(const Route& route, std::span<const std::string_view> parts) {
  Match match{&route};
  for (std::string_view expected : absl::StrSplit(route.pattern, '/', absl::SkipEmpty())) {
    const bool is_name = expected == "MODEL" || expected == "NAME";
    if (parts.empty() || (!is_name && parts[0] != expected)) return std::nullopt;
    if (is_name) match.name = parts[0];
    const bool has_version = expected == "MODEL" && parts.size() > 2 && parts[1] == "versions";
    if (has_version) match.version = parts[2];
    parts = parts.subspan(has_version ? 3 : 1);
  }
  return parts.empty() ? std::optional(match) : std::nullopt;
}

absl::StatusOr<Match> FindRoute(std::string_view method, std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/', absl::SkipEmpty());
  for (const Route& route : kRoutes) {
    if (route.method != method) continue;
    if (const std::optional<Match> match = MatchPath(route, parts)) return *match;
  }
  const auto* other = std::ranges::find_if(
      kRoutes, [&](const Route& route) { return MatchPath(route, parts).has_value(); });
  return absl::NotFoundError(
      absl::StrCat("there is no route ", method, " ", path,
                   other != std::end(kRoutes) ? absl::StrCat("; it takes ", other->method) : ""));
}

}  // namespace

absl::StatusOr<Role> RoleForRoute(std::string_view method, std::string_view path) {
  ABSL_ASSIGN_OR_RETURN(const Match match, FindRoute(method, path));
  return match.route->role;
}

void AwaitModelOfRoute(const Core& core, std::string_view method, std::string_view path,
                       const Caller& caller) {
  if (core.models.ready()) return;
  const absl::StatusOr<Match> match = FindRoute(method, path);
  if (match.ok() && match->route->awaits_model) core.AwaitModel(match->name, caller);
}

HttpReply Refuse(const Core& core, std::string_view method, std::string_view path,
                 const absl::Status& status) {
  core.failures.Record(path.empty() ? "an HTTP request" : absl::StrCat(method, " ", path), status);
  return HttpReply::Error(status);
}

HttpReply ServeRoute(Core& core, const HttpRequest& request) {
  const absl::StatusOr<Match> match = FindRoute(request.method, request.path);
  if (!match.ok()) return Refuse(core, request.method, request.path, match.status());
  Answer answer =
      match->route->serve({core, request, std::string(match->name), std::string(match->version)});
  return answer.ok() ? *std::move(answer)
                     : Refuse(core, request.method, request.path, answer.status());
}

}  // namespace quern::api
