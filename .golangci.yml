version: "2"

run:
  build-tags: [soak]
  allow-serial-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilnesserr
    - nolintlint
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Flush, Remove and prints
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way, tests included:
    #   cmd, gateway, cluster, kernels, notebooks, images, session, sandbox, internal, client.
    # Each folder may import those after it. e2e and bench may import anything.
    # client also imports internal/apibody, which imports nothing.
    # Within kernels: no subpackage imports kernels or a sibling, and only machine/gvisor drives sandboxes.
    # Within cmd/cellblock/internal: lab, server, then settings and datadir, which cli and operator also use.
    depguard:
      rules:
        cmd-cli:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/cli/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, cli may import only settings
          allow:
            - github.com/cellblock/cellblock/cmd/cellblock/internal/settings
        cmd-operator:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/operator/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, operator may import only settings and datadir
          allow:
            - github.com/cellblock/cellblock/cmd/cellblock/internal/settings
            - github.com/cellblock/cellblock/cmd/cellblock/internal/datadir
        cmd-lab:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/lab/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, lab may import only server and settings
          allow:
            - github.com/cellblock/cellblock/cmd/cellblock/internal/server
            - github.com/cellblock/cellblock/cmd/cellblock/internal/settings
        cmd-server:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/server/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, server may import only settings and datadir
          allow:
            - github.com/cellblock/cellblock/cmd/cellblock/internal/settings
            - github.com/cellblock/cellblock/cmd/cellblock/internal/datadir
        cmd-settings:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/settings/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, settings may import none
        cmd-datadir:
          list-mode: lax
          files: ["${base-path}/cmd/cellblock/internal/datadir/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/cmd/cellblock/internal/
              desc: of the command's packages, datadir may import none
        gateway:
          list-mode: lax
          files: ["${base-path}/gateway/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: gateway may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/gateway
            - github.com/cellblock/cellblock/cluster
            - github.com/cellblock/cellblock/kernels
            - github.com/cellblock/cellblock/notebooks
            - github.com/cellblock/cellblock/images
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        cluster:
          list-mode: lax
          files: ["${base-path}/cluster/*.go"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: cluster may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/cluster
            - github.com/cellblock/cellblock/kernels
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/internal
        cluster-transfer:
          list-mode: lax
          files: ["${base-path}/cluster/transfer/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: cluster/transfer knows of snapshots, and not of sessions
          allow:
            - github.com/cellblock/cellblock/kernels/machine
            - github.com/cellblock/cellblock/images
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
        kernels:
          list-mode: lax
          files: ["${base-path}/kernels/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: kernels may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/kernels
            - github.com/cellblock/cellblock/notebooks
            - github.com/cellblock/cellblock/images
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        kernels-core:
          list-mode: lax
          files: ["${base-path}/kernels/*.go"]
          deny:
            - pkg: github.com/cellblock/cellblock/sandbox
              desc: kernels reaches a sandbox through kernels/machine, or over its link
            - pkg: github.com/cellblock/cellblock/kernels/machine/gvisor
              desc: only the wiring chooses a provider
          allow:
            - github.com/cellblock/cellblock/sandbox/link
            - github.com/cellblock/cellblock/sandbox/remote
            - github.com/cellblock/cellblock/sandbox/egress
        kernels-cells:
          list-mode: lax
          files: ["${base-path}/kernels/cells/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/kernels
              desc: cells imports neither kernels nor its siblings
            - pkg: github.com/cellblock/cellblock/sandbox
              desc: cells knows no sandbox
          allow:
            - github.com/cellblock/cellblock/kernels/cells
        kernels-mailbox:
          list-mode: lax
          files: ["${base-path}/kernels/mailbox/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/kernels
              desc: mailbox imports neither kernels nor its siblings
            - pkg: github.com/cellblock/cellblock/sandbox
              desc: mailbox knows no sandbox
          allow:
            - github.com/cellblock/cellblock/kernels/mailbox
        kernels-limits:
          list-mode: lax
          files: ["${base-path}/kernels/limits/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/kernels
              desc: limits imports neither kernels nor its siblings
            - pkg: github.com/cellblock/cellblock/sandbox
              desc: limits knows no sandbox
          allow:
            - github.com/cellblock/cellblock/kernels/limits
        kernels-machine:
          list-mode: lax
          files: ["${base-path}/kernels/machine/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/kernels
              desc: machine imports neither kernels nor its siblings
          allow:
            - github.com/cellblock/cellblock/kernels/machine
        kernels-machine-interfaces:
          list-mode: lax
          files: ["${base-path}/kernels/machine/*.go", "${base-path}/kernels/machine/fake/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/sandbox
              desc: no gVisor type shows in the interfaces or the fake
            - pkg: github.com/cellblock/cellblock/kernels/machine/gvisor
              desc: no gVisor type shows in the interfaces or the fake
          allow:
            - github.com/cellblock/cellblock/sandbox/link
        fake-machine:
          list-mode: lax
          files: ["!$test", "!${base-path}/kernels/machine/fake/**", "!${base-path}/kernels/kernelstest/**", "!${base-path}/simulation/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/kernels/machine/fake
              desc: the fake isolates nothing, so only tests may import it
            - pkg: github.com/cellblock/cellblock/kernels/kernelstest
              desc: it runs on the fake, so only tests may import it
            - pkg: github.com/cellblock/cellblock/simulation
              desc: it runs on the fake, so only tests may import it
        notebooks:
          list-mode: lax
          files: ["${base-path}/notebooks/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: notebooks may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/notebooks
            - github.com/cellblock/cellblock/images
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        images:
          list-mode: lax
          files: ["${base-path}/images/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: images may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/images
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        session:
          list-mode: lax
          files: ["${base-path}/session/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: session may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/session
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        sandbox:
          list-mode: lax
          files: ["${base-path}/sandbox/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: sandbox may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/sandbox
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: internal may import only the folders below it
          allow:
            - github.com/cellblock/cellblock/internal
            - github.com/cellblock/cellblock/client
        client:
          list-mode: lax
          files: ["${base-path}/client/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: client may import only the request bodies and the framing that it shares with the server
          allow:
            - github.com/cellblock/cellblock/internal/wsconn
            - github.com/cellblock/cellblock/internal/apibody
            - github.com/cellblock/cellblock/client
        jupyter:
          list-mode: lax
          files: ["${base-path}/jupyter/**"]
          deny:
            - pkg: github.com/cellblock/cellblock/
              desc: jupyter only embeds Python, for cmd alone
