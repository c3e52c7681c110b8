# A MongoDB replica set, through mongosh in each pod. The user needs the role clusterManager.
connection: {port: 27017, timeoutSeconds: 60}
custom:
  application: {votes: true, growsByOne: true, drainIsFinal: true, drainsAbsent: true}
  fetch:
    node:
      exec: &mongosh
        # The first argument is the script. It connects within the pod, so the server's certificate proves nothing more.
        command:
          - sh
          - -c
          - |
            home=$(mktemp -d -p /dev/shm) && trap 'rm -r "$home"' EXIT || exit 126
            [ "$TLS" = false ] || set -- --tls --tlsAllowInvalidCertificates
            [ -z "$PEM" ] || { printf %s "$PEM" >"$home/pem"; set -- "$@" --tlsCertificateKeyFile "$home/pem"; }
            HOME=$home DO_NOT_TRACK=1 mongosh --quiet --norc --port "$PORT" "$@" --eval '
              const env = process.env, admin = db.getSiblingDB("admin"), hello = admin.hello();
              // An arbiter has no users, and nor has a member that is yet to sync.
              const serves = hello.isWritablePrimary || hello.secondary;
              if (serves && env.PASSWORD) admin.auth(env.LOGIN || "root", env.PASSWORD);
              const tryLogin = () => { try { admin.auth(env.LOGIN || "root", env.PASSWORD) } catch {} };
              // A member that can not find itself in its stored configuration says hello just as a new one does.
              const isBlank = () => {
                tryLogin();
                try { admin.runCommand({replSetGetStatus: 1}) } catch (error) { return error.codeName == "NotYetInitialized" }
                return false;
              };
              const config = () => admin.runCommand({replSetGetConfig: 1}).config;
              // The server takes one change of the voters at a time, and only once the last is committed.
              const reconfigure = (edit) => {
                const old = config();
                return admin.runCommand({replSetReconfig: {...old, version: old.version + 1, members: edit(old.members)}, maxTimeMS: 20000});
              };' --eval "print(EJSON.stringify($SCRIPT))"
        env: &environment
          PORT: "{port}"
          TLS: "{tls}"
          PEM: "{clientPem}"
          LOGIN: "{username}"
          PASSWORD: "{password}"
          SCRIPT: >-
            {hello, isBlank: !hello.setName && isBlank(), id: serves ? config().settings.replicaSetId.toString() : "",
            members: serves ? admin.runCommand({replSetGetStatus: 1}).members.map((m) =>
            ({name: m.name, state: m.stateStr, time: m.optimeDate ? m.optimeDate.getTime() : 0})) : [],
            config: serves ? config().members : [], committed: !hello.isWritablePrimary ||
            admin.runCommand({replSetGetConfig: 1, commitmentStatus: true}).commitmentStatus}
      expect: status == 0 && has(body.hello)
    primary: {to: Leader, exec: *mongosh, expect: status == 0 && has(body.hello)}
  values:
    # For a set of arbiters, make this "true".
    arbiter: "false"
    # For forming a new replica set. It has to be the one in --replSet.
    replicaSet: '"rs0"'
    # In milliseconds. A step-down blocks writes until a secondary has caught up.
    maxLag: "2000"
    hello: node.body.hello
    entry: primary.body.members.filter(m, answersTo(member, m.name))
    state: 'size(entry) > 0 ? entry[0].state : "not in the replica set"'
    listedName: entry[0].name
    isHalfJoined: primary.body.config.exists(m, answersTo(member, m.host) && has(m.tags.stsplanJoining))
    strangers: primary.body.members.filter(m, !members.exists(p, answersTo(p, m.name))).map(m, m.name)
    unwell: primary.body.members.filter(m, !(m.state in ["PRIMARY", "SECONDARY", "ARBITER"])).map(m, m.name)
    # A new member's name ends as the primary's does.
    domain: 'primary.body.hello.me.contains(".svc") ? capture(primary.body.hello.me, "\\.svc([^:]*)") : ""'
    # Those of other sets, which may be arbiters, are joined afterwards.
    founders: members.filter(m, m.staying && capture(m.name, "(.*)-") == capture(member.name, "(.*)-")).map(m, m.host)
  clusterId: node.body.id
  formed: {expect: "!node.body.isBlank"}
  # A server that has no user yet takes this from within its pod with no login.
  form:
    steps:
      - expect: "!arbiter"
        otherwise: the set whose name comes first forms the replica set, so that can't be one of arbiters
      - exec:
          <<: *mongosh
          env:
            <<: *environment
            MEMBERS: "{founders}"
            NAME: "{replicaSet}"
            SCRIPT: >-
              tryLogin() || admin.runCommand({replSetInitiate: {_id: env.NAME,
              members: JSON.parse(env.MEMBERS).map((host, _id) => ({_id, host: host + ":" + env.PORT}))}})
  leader: {expect: hello.isWritablePrimary}
  ready:
    expect: hello.isWritablePrimary || (has(hello.secondary) && hello.secondary) || has(hello.arbiterOnly)
    otherwise: it is neither the primary, a secondary nor an arbiter
  healthy:
    steps:
      - when: size(members) > 1
        expect: size(strangers) == 0
        otherwise: the members {strangers} are no pods of this cluster's sets
      - expect: size(unwell) == 0
        otherwise: the primary counts {unwell} as down or syncing
      - expect: primary.body.committed
        otherwise: the last change of the configuration is not committed yet
  canLead:
    steps:
      - expect: state == "SECONDARY" && primary.body.config.exists(m, m.host == listedName && m.priority > 0)
        otherwise: it is {state}, or has no priority
      - expect: primary.body.members.all(m, m.time - entry[0].time <= maxLag)
        otherwise: it has not caught up
  handover:
    steps:
      - when: hello.isWritablePrimary
        exec:
          <<: *mongosh
          env: {<<: *environment, SCRIPT: "admin.runCommand({replSetStepDown: 20, secondaryCatchUpPeriodSecs: 10})"}
  joined: {expect: (size(entry) > 0 && !isHalfJoined) || size(strangers) > 0}
  # An arbiter could elect a member that lacks committed writes. So beside one, a new member gets its priority once it has synced.
  join:
    steps:
      - when: size(entry) == 0
        expect: member.running && !has(hello.setName)
        otherwise: it has to be running, and in no replica set
      - when: size(entry) > 0
        expect: state == "SECONDARY"
        otherwise: it is {state}
      - to: Leader
        exec:
          <<: *mongosh
          env:
            <<: *environment
            HOST: "{host}{domain}:{port}"
            ARBITER: "{arbiter}"
            SCRIPT: >-
              reconfigure((members) => members.some((m) => m.host == env.HOST)
              ? members.map((m) => m.host == env.HOST && m.tags.stsplanJoining ? {...m, priority: 1, tags: {}} : m)
              : [...members, {_id: Math.max(...members.map((m) => m._id)) + 1, host: env.HOST, ...env.ARBITER == "true"
              ? {arbiterOnly: true} : members.some((m) => m.arbiterOnly) && {priority: 0, tags: {stsplanJoining: "true"}}}])
  # A member that goes by some other name could be this one.
  drained: {expect: size(entry) == 0 && size(strangers) == 0}
  drain:
    steps:
      - when: size(entry) > 0
        to: Leader
        exec:
          <<: *mongosh
          env:
            <<: *environment
            HOST: "{listedName}"
            SCRIPT: reconfigure((members) => members.filter((m) => m.host != env.HOST))
