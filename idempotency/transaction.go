package idempotency

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/bullgo/runtime/internal/sqldriver"
)

// settleTimeout bounds what goes on after its caller's context has ended: a COMMIT, or finding out how one went.
const settleTimeout = 30 * time.Second

// transaction ends with its caller's context until COMMIT is sent. From then on it does not, because a COMMIT that is
// cut off has an unknown outcome.
type transaction struct {
	sqldriver.Tx
	caller context.Context
	// abort ends the context that the driver watches, and gives up the turn to write.
	abort func()
	// detach stops the caller's context from calling abort, and reports whether it came in time.
	detach func() bool
}

// inTransaction is the key under which a function's context names the database whose transaction it runs in.
type inTransaction struct{ db *database }

var errNested = errors.New("the store cannot start a transaction inside one of its own, which could wait for itself; " +
	"call Step and Memo from the first function of Staged")

func (db *database) begin(ctx context.Context, level sql.IsolationLevel) (*transaction, error) {
	if ctx.Value(inTransaction{db}) != nil {
		return nil, errNested
	}
	if err := db.writer.take(ctx); err != nil {
		return nil, err
	}
	txCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	tx := &transaction{caller: ctx, abort: sync.OnceFunc(func() {
		cancel()
		db.writer.release()
	})}
	tx.detach = context.AfterFunc(ctx, tx.abort)
	var err error
	if tx.Tx, err = db.pool.Begin(txCtx, level); err != nil {
		tx.detach()
		tx.abort()
		return nil, err
	}
	return tx, nil
}

// commit reports whether COMMIT may have been sent.
func (tx *transaction) commit() (sent bool, err error) {
	if !tx.detach() {
		return false, context.Cause(tx.caller)
	}
	defer tx.end()
	defer time.AfterFunc(settleTimeout, tx.abort).Stop()
	return true, tx.Commit()
}

// end rolls back what was not committed. It may be repeated.
func (tx *transaction) end() {
	tx.Rollback()
	tx.detach()
	tx.abort()
}

// transact runs fn at a level at which each statement sees what others have committed.
func (db *database) transact(ctx context.Context, fn func(tx sqldriver.Querier) error) error {
	tx, err := db.begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	defer tx.end()
	if err := fn(tx); err != nil {
		return err
	}
	_, err = tx.commit()
	return err
}

// joinedError has its own text, and also wraps an error that tells the worker what to do.
type joinedError struct {
	error
	also error
}

func (e joinedError) Unwrap() []error { return []error{e.error, e.also} }

// withCause makes an error that came after the end of ctx wrap the cause. Drivers report that end in their own ways,
// which the worker would take for a failed attempt.
func withCause(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	switch {
	case err == nil || cause == nil || errors.Is(err, cause):
		return err
	case errors.Is(err, sql.ErrTxDone):
		return joinedError{cause, err}
	}
	return joinedError{err, cause}
}
