# For `promtool test rules`.
rule_files: [chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'stsplan_leader{pod="a"}', values: 1x20 0x70}
      - {series: 'stsplan_application_states{state="Failed"}', values: 0x20 1x70}
      - {series: 'stsplan_application_states{state="Working"}', values: 1x90}
      - {series: 'stsplan_steps_total{action="bounce"}', values: 0+1x10 10x80}
      - {series: 'stsplan_api_requests_total{error=""}', values: 0+10x90}
      - {series: 'stsplan_api_requests_total{error="server"}', values: 0x20 0+10x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="StsplanHasNoLeader"}', value: 1}
          - {labels: '{alertname="StsplanApplicationStalled"}', value: 1}
          - {labels: '{alertname="StsplanChangeStuck"}', value: 1}
          - {labels: '{alertname="StsplanRequestsFail"}', value: 1}
