package serve

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/admission"
)

func TestALoadReportGivesOfferedLoadAndRefusalsAsErrors(t *testing.T) {
	now, stats := time.Now(), admission.Stats{}
	report := nextReport(nil, &stats, now)
	assert.Equal(t, []string{"TEXT application_utilization=0.0010, rps_fractional=0.000, eps=0.000"}, report.Text)

	stats.Load = 3
	for range 60 {
		stats.Admitted[1] += 100
		stats.Finished[1][admission.Failed] += 10
		stats.Refused[0][admission.QueueTimeout] += 270
		stats.Refused[1][admission.Canceled] += 30
		stats.Retries += 100
		now = now.Add(time.Second)
		report = nextReport(report, &stats, now)
	}
	assert.Equal(t, []string{"TEXT application_utilization=3.0000, rps_fractional=300.000, eps=210.000"}, report.Text)
}
