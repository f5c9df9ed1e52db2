package bullgo_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/testenv"
	"github.com/bullgo/runtime/internal/workertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// newQueue returns a queue of the test's own on the shared Redis.
func newQueue(t *testing.T) (*bullgo.Queue, *redis.Client) {
	t.Helper()
	rdb := testenv.Redis(t).Client(t)
	return workertest.Queue(t, rdb, testenv.Prefix(t), "q"), rdb
}
