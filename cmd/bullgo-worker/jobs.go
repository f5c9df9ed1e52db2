package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/bullgo/runtime/bullgo"
)

// jobDocument is a job in --json output.
type jobDocument struct {
	ID              string            `json:"id"`
	Name            string            `json:"name"`
	State           bullgo.State      `json:"state"`
	Key             string            `json:"key"`
	Data            json.RawMessage   `json:"data"`
	Options         bullgo.JobOptions `json:"opts"`
	AttemptsMade    int               `json:"attemptsMade"`
	AttemptsStarted int               `json:"attemptsStarted"`
	Stalls          int               `json:"stalls"`
	Timestamp       time.Time         `json:"timestamp,omitzero"`
	ProcessedOn     time.Time         `json:"processedOn,omitzero"`
	FinishedOn      time.Time         `json:"finishedOn,omitzero"`
	ProcessedBy     string            `json:"processedBy,omitempty"`
	Progress        json.RawMessage   `json:"progress,omitempty"`
	Result          json.RawMessage   `json:"result,omitempty"`
	FailedReason    string            `json:"failedReason,omitempty"`
	StackTrace      []string          `json:"stacktrace,omitempty"`
}

func newJobDocument(j *bullgo.Job, state bullgo.State) jobDocument {
	return jobDocument{
		ID: j.ID, Name: j.Name, State: state, Key: j.Key(), Data: asJSON(j.Data), Options: j.Options,
		AttemptsMade: j.AttemptsMade, AttemptsStarted: j.AttemptsStarted, Stalls: j.Stalls,
		Timestamp: inJSONRange(j.Timestamp), ProcessedOn: inJSONRange(j.ProcessedOn), FinishedOn: inJSONRange(j.FinishedOn),
		ProcessedBy: j.ProcessedBy, Progress: asJSON(j.Progress), Result: asJSON(j.Result),
		FailedReason: j.FailedReason, StackTrace: j.StackTrace,
	}
}

// inJSONRange drops a damaged time, which could not be encoded.
func inJSONRange(t time.Time) time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func newJobsCommand(a *app) *cobra.Command {
	state, limit := "waiting", 20
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List the jobs in a state",
		Long:    "List the jobs in a state: finished ones newest first, others in running order. --json prints one job a line.",
		Example: "  bullgo-worker jobs --queue mail --state failed\n  bullgo-worker jobs --queue mail --limit 0 --json > jobs.jsonl",
		Args:    cobra.NoArgs,
	}
	stateFlag(cmd, &state, "which jobs")
	cmd.Flags().IntVarP(&limit, "limit", "n", limit, "most jobs to list; 0 lists all")
	return a.queueCommand(cmd, func(ctx context.Context, q *bullgo.Queue, _ []string, asJSON bool) error {
		if limit < 0 {
			return usagef("--limit must not be negative")
		}
		return a.listJobs(ctx, q, bullgo.State(state), limit, asJSON)
	})
}

func (a *app) listJobs(ctx context.Context, q *bullgo.Queue, state bullgo.State, limit int, asJSON bool) error {
	t, n := newTable(a.stdout), 0
	for job, err := range q.Jobs(ctx, state) {
		if err != nil {
			return err
		}
		if n++; n > limit && limit > 0 {
			defer fmt.Fprintf(a.stderr, "There are more than these %d; --limit 0 lists all.\n", limit)
			break
		}
		if asJSON {
			err = a.printJSON(newJobDocument(job, state))
		} else {
			err = jobRow(t, job, state, n)
		}
		if err != nil {
			return err
		}
	}
	if n == 0 && !asJSON {
		return a.say("No %s jobs.", state)
	}
	return t.flush()
}

// jobRow adds the nth row, and flushes now and then so that a long list needs little memory.
func jobRow(t table, job *bullgo.Job, state bullgo.State, n int) error {
	title, detail := "DATA", string(job.Data)
	if state == bullgo.StateFailed {
		title, detail = "REASON", job.FailedReason
	}
	if n == 1 {
		t.row("ID", "NAME", "ATTEMPTS", "LAST CHANGE", title)
	}
	t.row(job.ID, shorten(job.Name, 30), strconv.Itoa(job.AttemptsMade)+"/"+strconv.Itoa(max(job.Options.Attempts, 1)),
		formatTime(cmp.Or(job.FinishedOn, job.ProcessedOn, job.Timestamp)), shorten(detail, 60))
	if n%1000 == 0 {
		return t.flush()
	}
	return nil
}
