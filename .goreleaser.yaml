version: 2
project_name: holdfast

before:
  hooks:
    - scripts/release-extras .tools/extras {{ .Version }}

builds:
  - main: ./cmd/holdfast
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    # Keep this on one line: scripts/check-install replaces it.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, freebsd_amd64, windows_amd64, windows_arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - README*
      - { src: .tools/extras/completions/*, dst: completions }
      - { src: .tools/extras/man/*, dst: man }

checksum:
  name_template: checksums.txt

release:
  draft: true
  github: { owner: holdfast-go, name: holdfast }
