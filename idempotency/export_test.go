package idempotency

import "github.com/bullgo/runtime/internal/sqldriver"

// Uniform returns s with transactions of one type for every driver, so that a test is written once. They still pass
// through the type that s has.
func Uniform[Tx any](s *Store[Tx]) *Store[sqldriver.Querier] {
	return &Store[sqldriver.Querier]{database: s.database, driver: uniform[Tx]{s.driver}}
}

type uniform[Tx any] struct{ sqldriver.Driver[Tx] }

func (u uniform[Tx]) Unwrap(tx sqldriver.Tx) sqldriver.Querier {
	return u.Driver.Wrap(u.Driver.Unwrap(tx))
}

func (uniform[Tx]) Wrap(tx sqldriver.Querier) sqldriver.Querier { return tx }
