name: stsplan plan
description: Comments on a pull request with the plan of its manifests. It writes nothing to the cluster.
inputs:
  path:
    description: The manifests, as a file or a folder
    required: true
  app:
    description: The application's name, unless a StatefulApp among the manifests gives it
    default: ""
  namespace:
    description: The namespace, if not the kubeconfig's
    default: ""
  dry-run:
    description: Whether the server checks each write, which takes the right to make it
    default: "false"
  token:
    description: A token that may write to pull requests
    default: ${{ github.token }}
outputs:
  plan:
    description: The path of the plan, for `stsplan apply --plan`
    value: ${{ steps.comment.outputs.plan }}
runs:
  using: composite
  steps:
    - id: comment
      shell: bash
      run: '"$GITHUB_ACTION_PATH/comment"'
      env:
        ARCHIVE_URL: "@URL@/@ARCHIVE@"
        ARCHIVE_SHA256: "@SHA256@"
        MANIFESTS: ${{ inputs.path }}
        APP: ${{ inputs.app }}
        NAMESPACE: ${{ inputs.namespace }}
        DRY_RUN: ${{ inputs.dry-run }}
        GH_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
