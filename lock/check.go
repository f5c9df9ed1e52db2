package lock

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Check ends the leases whose locks are gone, as [Extender.Extend] does, but renews only those that are past half
// their time. The others cost two plain reads, a tenth of a script's call, which matters inside a transaction.
func (e *Extender) Check(ctx context.Context, leases []*Lease) error {
	type reading struct{ owner, deferred *redis.StringCmd }
	keys, pipe := e.client.Keys(), e.client.Redis().Pipeline()
	readings := make([]reading, len(leases))
	for i, l := range leases {
		readings[i] = reading{pipe.Get(ctx, keys.Key(l.id+":lock")), pipe.HGet(ctx, keys.Key(l.id), "defa")}
	}
	_, _ = pipe.Exec(ctx) // Each command has its own error.

	// A read can be answered by a primary that has just become a replica, so only the script may end a lease.
	var doubtful []*Lease
	for i, l := range leases {
		if r := readings[i]; r.owner.Val() != l.token || !errors.Is(r.deferred.Err(), redis.Nil) || l.Left() < l.duration/2 {
			doubtful = append(doubtful, l)
		}
	}
	return e.Extend(ctx, doubtful)
}
