// Service is a worker as it would be deployed: two job names, markers in PostgreSQL, dead letters, metrics and health.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/bullgo/bullprom"
	"github.com/bullgo/runtime/idempotency"
	"github.com/bullgo/runtime/idempotency/pgxstore"
)

const concurrency = 10

type payment struct {
	Account string `json:"account"`
	Cents   int    `json:"cents"`
}

func charge(ctx context.Context, tx pgx.Tx, _ *bullgo.Job, p payment) (int, error) {
	return book(ctx, tx, p, +1)
}

func refund(ctx context.Context, tx pgx.Tx, _ *bullgo.Job, p payment) (int, error) {
	return book(ctx, tx, p, -1)
}

// book writes a ledger entry and returns its number.
func book(ctx context.Context, tx pgx.Tx, p payment, sign int) (entry int, err error) {
	if p.Cents <= 0 {
		return 0, bullgo.Unrecoverable(fmt.Errorf("cannot book %d cents", p.Cents))
	}
	err = tx.QueryRow(ctx, `INSERT INTO ledger (account, cents) VALUES ($1, $2) RETURNING id`, p.Account, sign*p.Cents).Scan(&entry)
	return entry, err
}

func openStore(ctx context.Context, pool *pgxpool.Pool) (*idempotency.Store[pgx.Tx], error) {
	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS ledger (id serial, account text, cents int)`); err != nil {
		return nil, err
	}
	store, err := pgxstore.New(pool, idempotency.Config{})
	if err != nil {
		return nil, err
	}
	return store, store.Migrate(ctx)
}

func newWorker(rdb *redis.Client, store *idempotency.Store[pgx.Tx], metrics *bullprom.Metrics) (*bullgo.Worker, error) {
	q, err := bullgo.NewQueue(rdb, "payments", bullgo.QueueConfig{})
	if err != nil {
		return nil, err
	}
	dead, err := bullgo.NewQueue(rdb, "payments-dead", bullgo.QueueConfig{})
	if err != nil {
		return nil, err
	}
	var mux bullgo.Mux
	mux.Handle("charge", idempotency.Func(store, charge))
	mux.Handle("refund", idempotency.Func(store, refund))
	w, err := bullgo.NewWorker(q, &mux, bullgo.WorkerConfig{Concurrency: concurrency, DeadLetter: dead, Hooks: metrics.Hooks(q)})
	if err != nil {
		return nil, err
	}
	metrics.WatchWorker(q, w)
	metrics.WatchQueue(q)
	metrics.WatchQueue(dead)
	return w, nil
}

func run(ctx context.Context) error {
	redisOptions, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		return err
	}
	rdb := redis.NewClient(redisOptions)
	defer rdb.Close()

	poolConfig, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	poolConfig.MaxConns = concurrency // Each running handler holds one.
	pool, err := pgxpool.NewWithConfig(ctx, poolConfig)
	if err != nil {
		return err
	}
	defer pool.Close()
	store, err := openStore(ctx, pool)
	if err != nil {
		return err
	}

	metrics := bullprom.New(bullprom.Config{})
	prometheus.MustRegister(metrics)
	w, err := newWorker(rdb, store, metrics)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("LISTEN"), "localhost:9464"))
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", listener.Addr())
	http.Handle("/metrics", promhttp.Handler())
	http.Handle("/", bullgo.HealthHandler(w))
	server := &http.Server{ReadHeaderTimeout: 5 * time.Second}
	defer server.Close() // After Run, so that probes are answered during the drain.
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Print(err)
		}
	}()
	return w.Run(ctx)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
