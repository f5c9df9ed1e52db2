version: "2"

run:
  build-tags:
    - install

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
  settings:
    misspell:
      locale: UK
      # Comments only: names in code and on the wire are spelt as Go and BullMQ spell them.
      mode: restricted
      ignore-rules:
        - canceled # context.Canceled
        - prioritized # BullMQ's name for the state
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
