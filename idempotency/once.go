package idempotency

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/sqldriver"
)

// faultDelay is how long a job waits after a fault of the database.
const faultDelay = time.Second

// work is something to be committed once.
type work[Tx any] struct {
	id markerID
	// job is nil for [Store.Once].
	job *bullgo.Job
	do  func(ctx context.Context, tx Tx) (any, error)
}

// outcome is work that is known to be committed.
type outcome struct {
	result json.RawMessage
	// earlier is the marker, if another transaction wrote it. Otherwise receipt is the job's.
	earlier *Marker
	receipt bullgo.Receipt
}

// Once runs fn in a transaction that also writes a marker with this key, unless there is one: then it returns nil and
// does not call fn. It is for work that is not a job, such as an event, by its key. fn must not end the transaction.
//
// After an error the work may or may not be committed, and it is safe to call Once again.
func (s *Store[Tx]) Once(ctx context.Context, key string, fn func(ctx context.Context, tx Tx) error) error {
	if key == "" {
		return errors.New("idempotency: the key is empty")
	}
	_, err := s.once(ctx, work[Tx]{
		id: markerID{key: storable(key)},
		do: func(ctx context.Context, tx Tx) (any, error) { return nil, fn(ctx, tx) },
	})
	return err
}

// once is the one way in which a marker is written.
func (s *Store[Tx]) once(ctx context.Context, w work[Tx]) (outcome, error) {
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	tx, earlier, err := s.reserve(ctx, w.id, s.cfg.Isolation)
	if err != nil {
		return outcome{}, s.fault(ctx, w.job, "reserve the marker", err)
	}
	if earlier != nil {
		return outcome{result: earlier.Result, earlier: earlier}, nil
	}
	defer tx.end()

	value, err := w.do(context.WithValue(ctx, inTransaction{s.database}, true), s.driver.Unwrap(tx.Tx))
	if err != nil {
		return outcome{}, withCause(ctx, err)
	}
	result, err := jsonText(value)
	if err != nil {
		return outcome{}, bullgo.Unrecoverable(fmt.Errorf("encode the result: %w", err))
	}
	if string(result) != "null" { // The column's default.
		if _, err := tx.Exec(ctx, s.sql.setResult, w.id.key, w.id.step, string(result)); err != nil {
			return outcome{}, withCause(ctx, fmt.Errorf("idempotency: store the result: %w", err))
		}
	}

	done := outcome{result: result}
	commit := func() (err error) {
		done.earlier, err = s.commit(ctx, tx, w.id, w.job, result)
		return err
	}
	if w.job == nil {
		err = commit()
	} else {
		done.receipt, err = w.job.Commit(ctx, result, commit)
	}
	if done.earlier != nil {
		done.result = done.earlier.Result
	}
	return done, err
}

// reserve inserts a marker and returns the open transaction, or else the marker that was there.
//
// The insert comes first in its transaction: a rival then waits on the unique index until it is known which of the two
// has the marker.
func (db *database) reserve(ctx context.Context, id markerID, level sql.IsolationLevel) (*transaction, *Marker, error) {
	if err := db.ready(ctx); err != nil {
		return nil, nil, err
	}
	tx, err := db.begin(ctx, level)
	if err != nil {
		return nil, nil, err
	}
	inserted, err := tx.Exec(ctx, db.sql.insertMarker, id.key, id.step, id.prefix, id.queue, id.jobID, id.timestamp)
	if err == nil && inserted > 0 {
		return tx, nil, nil
	}
	defer tx.end()
	if err != nil {
		return nil, nil, err
	}
	marker, err := db.lookUp(ctx, tx, id)
	if err == nil && marker == nil {
		err = errors.New("the marker was deleted as it was read")
	}
	return nil, marker, err
}

// probe returns a marker, or nil. Unlike a SELECT, it waits for a transaction that is about to commit one.
func (db *database) probe(ctx context.Context, id markerID) (*Marker, error) {
	tx, marker, err := db.reserve(ctx, id, sql.LevelReadCommitted)
	if tx != nil {
		tx.end()
	}
	return marker, err
}

// commit succeeds if the marker is committed. It returns one that a rival wrote with another result.
func (db *database) commit(ctx context.Context, tx *transaction, id markerID, job *bullgo.Job, result []byte) (*Marker, error) {
	sent, err := tx.commit()
	if err == nil || !sent {
		return nil, err
	}
	// The error may only mean that the reply was lost.
	probeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	marker, probeErr := db.probe(probeCtx, id)
	switch {
	case probeErr != nil:
		return nil, db.fault(ctx, job, "commit", fmt.Errorf("%w: %w; and then: %w", bullgo.ErrOutcomeUnknown, err, probeErr))
	case marker == nil:
		return nil, withCause(ctx, fmt.Errorf("idempotency: commit: %w", err))
	case bytes.Equal(marker.Result, result):
		return nil, nil
	}
	return marker, nil
}

// fault reports an error that is the database's, not the job's. The job is delayed with no attempt spent.
func (db *database) fault(ctx context.Context, job *bullgo.Job, doing string, err error) error {
	err = withCause(ctx, fmt.Errorf("idempotency: %s: %w", doing, err))
	if job == nil || errors.Is(err, errNested) {
		return err
	}
	if !errors.Is(err, bullgo.ErrShutdown) {
		db.cfg.Logger.Error("job delayed by a fault of the database", "job", job.ID, "name", job.Name, "error", err)
	}
	return joinedError{err, bullgo.Delay(faultDelay)}
}

// lookUp returns a marker that q can see, or nil.
func (db *database) lookUp(ctx context.Context, q sqldriver.Querier, id markerID) (found *Marker, err error) {
	err = q.Query(ctx, func(scan sqldriver.Scan) error {
		marker, err := scanMarker(scan)
		found = &marker
		return err
	}, db.sql.selectMarker, id.key, id.step)
	if err != nil {
		return nil, err
	}
	return found, nil
}

// peek returns a committed marker, or nil. It takes no lock and waits for no rival.
func (db *database) peek(ctx context.Context, id markerID) (*Marker, error) {
	if err := db.ready(ctx); err != nil {
		return nil, err
	}
	return db.lookUp(ctx, db.pool, id)
}
