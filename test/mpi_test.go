package test

import (
	"context"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/mpi"
)

// This test is not parallel: MPI ranks spin while they wait.
func TestOpenMPI(t *testing.T) {
	faults := map[string]func(*lab.Port) error{"carrier": (*lab.Port).Cut, "silent": blackhole(lab.BothWays)}
	for name, inject := range faults {
		breakJob := func(c *cluster) *mpi.Job {
			job, err := mpi.Start(c.ctx, c.Lab)
			c.must(err)
			_, err = job.Advance(c.ctx)
			c.must(err, inject(c.b.Ports[0]))
			return job
		}
		t.Run(name+" hangs it without nicd", func(t *testing.T) {
			c := newCluster(t, lab.Spec{Nodes: 3})
			job := breakJob(c)
			brief, cancel := context.WithTimeout(c.ctx, 2*time.Second)
			defer cancel()
			if _, err := job.Advance(brief); err == nil {
				t.Error("the job does not depend on the broken port")
			}
		})
		t.Run(name+" does not with nicd", func(t *testing.T) {
			c := newProtectedCluster(t, lab.Spec{Nodes: 3})
			job := breakJob(c)
			_, err := job.Advance(c.ctx)
			c.must(err, job.Finish())
		})
	}
}
