package lock

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type holder struct{ lost, cancelled atomic.Int32 }

func (h *holder) LockLost(error)   { h.lost.Add(1) }
func (h *holder) CancelRequested() { h.cancelled.Add(1) }

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLeaseEndsBeforeTheLockCanExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h holder
		// The claim took 4 s to come back, and the lock has been running all that time.
		l := New("1", "token", 30*time.Second, time.Now().Add(-4*time.Second), &h)
		if sleep(23*time.Second - 1); h.lost.Load() != 0 {
			t.Fatal("lost early")
		}
		if sleep(1); h.lost.Load() != 1 || !errors.Is(l.Err(), ErrLost) || l.Left() != 0 {
			t.Fatalf("told %d times, Err %v, %v left", h.lost.Load(), l.Err(), l.Left())
		}
	})
}

func TestRenewalCountsFromItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h holder
		l := New("1", "token", 30*time.Second, time.Now(), &h)
		defer l.Release()
		sleep(10 * time.Second)
		l.apply("cancelled", time.Now().Add(-2*time.Second))
		if l.Left() != 25*time.Second || h.cancelled.Load() != 1 {
			t.Fatalf("%v left, cancelled %d times", l.Left(), h.cancelled.Load())
		}
	})
}

func TestLostLeaseStaysLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h holder
		l := New("1", "token", time.Second, time.Now(), &h)
		sleep(time.Second)
		l.apply("held", time.Now())
		l.apply("not-owner", time.Now())
		if l.Err() == nil || h.lost.Load() != 1 {
			t.Fatalf("Err %v, told %d times", l.Err(), h.lost.Load())
		}
	})
}

func TestReleasedLeaseTellsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h holder
		l := New("1", "token", time.Second, time.Now(), &h)
		l.Release()
		l.apply("no-lock", time.Now())
		if sleep(time.Minute); h.lost.Load() != 0 {
			t.Fatal("a job that had ended was reported lost")
		}
	})
}
