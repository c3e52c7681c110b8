apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: stsplan
spec:
  version: v@VERSION@
  homepage: "@URL@"
  shortDescription: Plan and apply changes to StatefulSets
  description: |
    Grows the PVCs of any StatefulSet, rolls databases one member at a time
    with their leader last, and shows each step before it takes any.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: "@ARCH@"}
      uri: "@URL@/@ARCHIVE@"
      sha256: "@SHA256@"
      bin: stsplan
