package outbound

import (
	"math"
	"time"
)

const (
	bucketsPerDoubling = 8                       // each is 9% wider than the last
	latencyBuckets     = 32 * bucketsPerDoubling // from 1 µs to over an hour
	// When the histogram holds latencyMemory answers, its counts are halved.
	latencyMemory = 1024
	// latencyRefresh is the number of answers between two readings of it.
	latencyRefresh = 32
	// hedgeQuantile leaves most of the retry budget's tenth for the attempts that
	// are really stuck. Those are canceled, so they are not in the histogram.
	hedgeQuantile = 0.96
)

// latencies is a histogram of the times that recent answers took. It forgets by
// count and not by time, so it still knows what was usual when nothing answers.
// The quantiles are rounded up, and are zero until there is an answer.
type latencies struct {
	counts  [latencyBuckets]float32
	total   float32
	answers uint64

	median, hedge, p99 time.Duration
}

func (l *latencies) add(latency time.Duration) {
	bucket := int(bucketsPerDoubling * math.Log2(float64(max(latency.Microseconds(), 1))))
	l.counts[min(bucket, latencyBuckets-1)]++
	if l.total++; l.total >= latencyMemory {
		l.total /= 2
		for i := range l.counts {
			l.counts[i] /= 2
		}
	}
	if l.answers++; l.answers < latencyRefresh || l.answers%latencyRefresh == 0 {
		l.median, l.hedge, l.p99 = l.quantile(0.5), l.quantile(hedgeQuantile), l.quantile(0.99)
	}
}

func (l *latencies) quantile(q float32) time.Duration {
	bucket, below := 0, l.counts[0]
	for below < q*l.total && bucket < latencyBuckets-1 {
		bucket++
		below += l.counts[bucket]
	}
	return time.Duration(math.Exp2(float64(bucket+1)/bucketsPerDoubling) * float64(time.Microsecond))
}
