package shed

import (
	"testing"
	"time"
)

func BenchmarkMemorySample(b *testing.B) {
	meter, now := NewMemoryMeter(), time.Now()
	b.ReportAllocs()
	for b.Loop() {
		now = now.Add(5 * time.Millisecond)
		if reading := meter.Sample(now, 0); reading.Err != nil {
			b.Fatal(reading.Err)
		}
	}
}

func BenchmarkSample(b *testing.B) {
	meter, now := NewMeter(), time.Now()
	b.ReportAllocs()
	for b.Loop() {
		now = now.Add(100 * time.Millisecond)
		if reading := meter.Sample(now, 0); reading.Err != nil {
			b.Fatal(reading.Err)
		}
	}
}
