package main

import "testing"

func TestVersion(t *testing.T) {
	t.Parallel()
	c := offlineCLI(t)
	wantText(t, c.ok("version"), "bullgo-worker ", "go1.")
	wantText(t, c.ok("--version"), "bullgo-worker ")
	wantText(t, c.withEnv("BULLGO_JSON=1").ok("version"), `"version":`)
}

func TestMisplacedAddressKeepsItsPassword(t *testing.T) {
	t.Parallel()
	out := offlineCLI(t).exits(exitUsage, "redis://app:hunter2@db").Output()
	wantText(t, out, "unknown command", "redis://***@db")
	wantNoText(t, out, "hunter2")
}

func TestWrongArgumentsSayWhatIsWanted(t *testing.T) {
	t.Parallel()
	c := offlineCLI(t)
	wantText(t, c.exits(exitUsage, "jobs", "failed", "-q", "mail").Stderr(), `jobs takes only flags, and "failed" is not one`)
	wantText(t, c.exits(exitUsage, "job", "-q", "mail").Stderr(), "give one job id")
	wantText(t, c.exits(exitUsage, "cancel", "-q", "mail").Stderr(), "give one or more job ids")
	wantText(t, c.exits(exitUsage, "audit").Stderr(), "--db is required", "--queue is required")
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	c := offlineCLI(t)
	for _, shell := range []string{"bash", "zsh", "fish"} {
		wantText(t, c.ok("completion", shell), "bullgo-worker", "__complete")
	}
	wantText(t, c.ok("__complete", "ru"), "run\t")
	wantText(t, c.ok("__complete", "run", "--log-format", ""), "json")
}
