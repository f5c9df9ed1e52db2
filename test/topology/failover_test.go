package topology_test

import (
	"testing"
	"time"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/testenv"
)

// shortLock is for tests that wait for a lock to expire, or to outlive its duration.
const shortLock = 4 * time.Second

func TestSentinel(t *testing.T) {
	t.Parallel()
	testFailovers(t, sentinelDeployment(testenv.StartSentinel(t)))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	testFailovers(t, clusterDeployment(testenv.StartCluster(t, 1)))
}

// testFailovers runs its steps in turn on the same servers, of which the last step leaves no replica.
func testFailovers(t *testing.T, d deployment) {
	t.Run("PlannedFailoverCostsNothing", func(t *testing.T) {
		tr := startTraffic(t, d, bullgo.WorkerConfig{})
		tr.startLongJobs(t, 4)
		d.failOver(t)
		tr.finishUnharmed(t)
	})

	t.Run("KilledPrimaryLosesOnlyWhatItHadNotReplicated", func(t *testing.T) {
		tr := startTraffic(t, d, bullgo.WorkerConfig{LockDuration: shortLock})
		tr.startLongJobs(t, 4)
		replicated := tr.adds()
		d.replica(t).WaitSynced(t, d.primary(t))
		d.killPrimary(t)
		firstOnSurvivor := tr.number()
		tr.finish(t, func(n int) bool { return !replicated[n] && n < firstOnSurvivor })
	})
}
