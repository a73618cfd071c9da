# For prometheus-adapter's Helm chart. Both metrics are of one pod, over the last minute.
rules:
  custom:
    # The share of the time for which its busiest device ran models. The time in the queue would
    # not do, since a request waits there for its batch to fill even when the pod is idle.
    - seriesQuery: quern_busy_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: quern_busy_share
      metricsQuery: >-
        max(sum(rate(quern_busy_seconds_total{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>, device))
        by (<<.GroupBy>>)
    # The share of its requests that a queue refused. The divisor is at least one request a second,
    # so an idle pod reads as 0, and a lone refusal counts for little.
    - seriesQuery: nv_inference_request_failure{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: quern_refused_share
      metricsQuery: >-
        sum(rate(nv_inference_request_failure{<<.LabelMatchers>>,reason="REJECTED"}[1m]))
        by (<<.GroupBy>>) / clamp_min(
        sum(rate(nv_inference_request_failure{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>) +
        sum(rate(nv_inference_request_success{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>), 1)
