package pgxstore_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/idempotency"
	"github.com/bullgo/runtime/idempotency/pgxstore"
)

// The tests of package idempotency run against this package too. examples/outbox is a whole program.
func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	store, err := pgxstore.New(pool, idempotency.Config{})
	if err == nil {
		err = store.Migrate(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}

	var mux bullgo.Mux
	mux.Handle("order", idempotency.Func(store, func(ctx context.Context, tx pgx.Tx, _ *bullgo.Job, item string) (id int, err error) {
		err = tx.QueryRow(ctx, "INSERT INTO orders (item) VALUES ($1) RETURNING id", item).Scan(&id)
		return id, err
	}))
}
