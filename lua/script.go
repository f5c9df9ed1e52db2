package lua

import (
	"crypto/sha1" //nolint:gosec // Redis names scripts by their SHA-1.
	"embed"
	"encoding/hex"
	"fmt"
	"strings"
)

//go:embed include/*.lua scripts/*.lua
var sources embed.FS

// Script is a script with its includes in place.
type Script struct {
	source, sha string
}

// Load assembles scripts/<name>.lua. It panics if there is no such file, and is meant for package variables.
func Load(name string) *Script {
	var out strings.Builder
	seen := map[string]bool{}
	assemble(&out, "include/call.lua", seen)
	assemble(&out, "scripts/"+name+".lua", seen)
	sum := sha1.Sum([]byte(out.String())) //nolint:gosec // As above.
	return &Script{source: out.String(), sha: hex.EncodeToString(sum[:])}
}

// String returns the source that Redis runs. Line numbers in Redis's errors refer to it.
func (s *Script) String() string { return s.source }

func assemble(out *strings.Builder, path string, seen map[string]bool) {
	if seen[path] {
		return
	}
	seen[path] = true
	source, err := sources.ReadFile(path)
	if err != nil {
		panic(fmt.Sprintf("lua: %v", err))
	}
	for line := range strings.Lines(string(source)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "--#include "); ok {
			assemble(out, "include/"+name+".lua", seen)
		} else {
			out.WriteString(line)
		}
	}
}
