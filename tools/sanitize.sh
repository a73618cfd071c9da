# shellcheck shell=bash
# Sourced by ./dev. Builds with clang's sanitizers, and runs the tests on the result.

# Runs Bazel's command $2 under the configuration $1. The CUDA plugin has a sanitized test of its
# own among the ordinary ones.
sanitized_bazel() {
  CUDA_HOME='' compiler=clang run_bazel "$2" --config="$1" "${@:3}"
}

sanitized_bin() { sanitized_bazel "$1" info bazel-bin; }

# Runs pytest with the later arguments, on a copy of dist/ whose own binaries come from the
# configuration $1. A report from any process fails it, whatever the test expected of that process.
sanitized_e2e() {
  local bin tree status=0
  sanitized_bazel "$1" build //server:quernd //client:quern //plugins/{cpu,onednn}:all
  bin=$(sanitized_bin "$1")
  tree=$bin.tree
  rm -rf "$tree"
  mkdir -p "$tree/reports"
  cp -a dist "$tree"
  install "$bin"/{server/quernd,client/quern} "$tree/dist/bin"
  install "$bin"/plugins/*/libquern_*.so "$tree/dist/lib/quern/plugins"
  local log=log_path=$tree/reports/report
  QUERN_DIST=$tree/dist ASAN_OPTIONS=$log UBSAN_OPTIONS=$log:print_stacktrace=1 \
    TSAN_OPTIONS=$log \
    run_e2e -m "not unsanitized" "${@:2}" || status=$?
  if compgen -G "$tree/reports/*" >/dev/null; then
    head -n 60 "$tree"/reports/*
    status=1
  fi
  return $status
}

# $1 is `address`, `thread` or nothing for both. Later arguments replace the choice of tests.
sanitize() {
  local which=${1:-both} concurrent
  [[ $which =~ ^(address|thread|both)$ ]] || { usage >&2 && return 2; }
  shift || true
  build_for_e2e
  if [[ $which != thread ]]; then
    (($#)) || sanitized_bazel asan test //graph/... //server/... \
      //test/conformance:{checker,cpu,onednn}_test
    sanitized_e2e asan "$@"
  fi
  [[ $which != address ]] || return 0
  concurrent=(test/e2e/test_{connections,daemon,dynamic_shapes,failure_log,fusion,gpu,gpu_trust}.py
    test/e2e/test_{kept_state,life_cycle,limits,readiness,repository,rest}.py
    test/e2e/test_{ragged_batches,requests_in_transit,scheduling,shared_memory,sharing}.py
    test/e2e/test_{ensembles,generation,python_models,sequences,state_option}.py
    test/e2e/test_{opentelemetry,state,storage,trace_files,tuning,under_load}.py)
  (($#)) || sanitized_bazel tsan test //server/... //test/conformance:cpu_test
  (($#)) || set -- "${concurrent[@]}"
  sanitized_e2e tsan "$@"
}
