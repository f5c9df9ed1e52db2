package idempotency

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/bullgo/runtime/internal/sqldriver"
)

// sqlDriver is the driver for database/sql.
type sqlDriver struct {
	sqlQuerier
	db      *sql.DB
	dialect Dialect
	// prepared is written before the store's first transaction for a marker. Its statements are closed with db.
	prepared map[string]*sql.Stmt
}

func newSQLDriver(db *sql.DB, dialect Dialect) *sqlDriver {
	return &sqlDriver{sqlQuerier: sqlQuerier{db}, db: db, dialect: dialect, prepared: map[string]*sql.Stmt{}}
}

func (d *sqlDriver) Begin(ctx context.Context, level sql.IsolationLevel) (sqldriver.Tx, error) {
	if d.dialect == SQLite {
		level = sql.LevelDefault
	}
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, err
	}
	return sqlTx{sqlQuerier{preparedTx{tx, d.prepared}}, tx}, nil
}

func (d *sqlDriver) Unwrap(tx sqldriver.Tx) *sql.Tx { return tx.(sqlTx).tx }

func (d *sqlDriver) Wrap(tx *sql.Tx) sqldriver.Querier { return sqlQuerier{tx} }

// Prepare leaves PostgreSQL to its driver, which keeps statements by itself unless it is told that a proxy forbids it.
func (d *sqlDriver) Prepare(ctx context.Context, queries ...string) error {
	for _, query := range queries {
		if d.dialect != SQLite || d.prepared[query] != nil {
			continue
		}
		stmt, err := d.db.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		d.prepared[query] = stmt
	}
	return nil
}

// SetUp does not insist on _txlock=immediate, because each of the store's transactions starts with a write.
func (d *sqlDriver) SetUp(ctx context.Context) error {
	if d.dialect != SQLite {
		return nil
	}
	// A PRAGMA that was executed, not put in the address, holds for one connection only. So look at two.
	connections := 2
	if d.db.Stats().MaxOpenConnections == 1 {
		connections = 1
	}
	for range connections {
		conn, err := d.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := checkSQLite(ctx, conn, connections > 1); err != nil {
			return err
		}
	}
	return nil
}

func checkSQLite(ctx context.Context, conn *sql.Conn, pooled bool) error {
	var busyTimeout int
	var journal, file string
	err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout)
	if err == nil && pooled && busyTimeout <= 0 {
		return errors.New("the SQLite handle has no busy timeout, so concurrent writes would fail with SQLITE_BUSY; " +
			"open it as file:PATH?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	}
	if err == nil {
		err = conn.QueryRowContext(ctx, "PRAGMA journal_mode").Scan(&journal)
	}
	if err == nil {
		err = conn.QueryRowContext(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&file)
	}
	switch {
	case err != nil:
		return fmt.Errorf("read SQLite's settings: %w", err)
	case pooled && file == "":
		return errors.New("the SQLite database is in memory, where connections do not share it or do not wait for " +
			"each other; use a file, or call SetMaxOpenConns(1)")
	case journal == "off" || journal == "memory" && file != "":
		return fmt.Errorf("SQLite's journal_mode is %s, so a crash could leave half a transaction; use WAL", journal)
	}
	return nil
}

type sqlTx struct {
	sqlQuerier
	tx *sql.Tx
}

func (t sqlTx) Commit() error { return t.tx.Commit() }

// Rollback has nothing to report: database/sql drops a broken connection, which ends the transaction too.
func (t sqlTx) Rollback() { _ = t.tx.Rollback() }

// preparedTx is a transaction that uses a prepared statement where there is one.
type preparedTx struct {
	tx       *sql.Tx
	prepared map[string]*sql.Stmt
}

func (p preparedTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if stmt := p.prepared[query]; stmt != nil {
		return p.tx.StmtContext(ctx, stmt).ExecContext(ctx, args...)
	}
	return p.tx.ExecContext(ctx, query, args...)
}

func (p preparedTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if stmt := p.prepared[query]; stmt != nil {
		return p.tx.StmtContext(ctx, stmt).QueryContext(ctx, args...)
	}
	return p.tx.QueryContext(ctx, query, args...)
}

type sqlQuerier struct {
	on interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
}

func (q sqlQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := q.on.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q sqlQuerier) Query(ctx context.Context, each func(sqldriver.Scan) error, query string, args ...any) error {
	rows, err := q.on.QueryContext(ctx, query, args...) //nolint:rowserrcheck // sqldriver.Each checks it.
	if err != nil {
		return err
	}
	defer rows.Close()
	return sqldriver.Each(rows, each)
}
