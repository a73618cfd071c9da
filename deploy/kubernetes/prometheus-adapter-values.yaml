# For prometheus-adapter's Helm chart: the mean time that a pod's requests waited in the last minute.
rules:
  custom:
    - seriesQuery: quern_queue_duration_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: quern_mean_queue_seconds
      # An idle pod reads as 0, not as 0 / 0.
      metricsQuery: >-
        sum(rate(quern_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>) /
        clamp_min(sum(rate(quern_queue_duration_seconds_count{<<.LabelMatchers>>}[1m]))
        by (<<.GroupBy>>), 0.001)
