groups:
  - name: stsplan
    rules:
      - alert: StsplanHasNoLeader
        expr: absent(stsplan_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the stsplan controller leads, so no StatefulApp is kept
      - alert: StsplanApplicationStalled
        expr: sum by (state) (stsplan_application_states{state=~"Failed|Refused|Unhealthy"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "StatefulApps are {{ $labels.state }}; see `stsplan list -A`"
      - alert: StsplanChangeStuck
        expr: >-
          sum(stsplan_application_states{state=~"Working|Deleting"}) > 0
          unless sum(increase(stsplan_steps_total[10m])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A change has taken no step for an hour; `stsplan list -A` says what it waits for
      - alert: StsplanRequestsFail
        expr: >-
          sum(rate(stsplan_api_requests_total{error=~"no-answer|server|throttled"}[10m]))
          / sum(rate(stsplan_api_requests_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the stsplan controller's requests to the API server fail
