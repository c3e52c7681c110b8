apiVersion: v2
name: stsplan
description: The controller that keeps StatefulApps, guards StatefulSets, and gates node drains
type: application
# release/build sets the versions, and adds files/plain.yaml and files/webhook.yaml.
version: 0.0.0
kubeVersion: ">=1.29.0-0"
