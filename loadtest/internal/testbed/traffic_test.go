package testbed

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
)

func TestAuditFindsEachKindOfHarm(t *testing.T) {
	w := Bed{fates: make(map[string]engine.Fate)}
	for key, fate := range map[string]engine.Fate{
		"fine": engine.Approved, "lost": engine.Approved, "doubled": engine.Approved,
		"unheard": engine.Unknown, "never ran": engine.Unknown,
		"shed": engine.NotApplied, "shed but booked": engine.NotApplied,
	} {
		w.noteFate(0, key, fate)
	}
	audit := w.compare(books.Report{Approved: map[string]int{"fine": 1, "doubled": 2, "unheard": 1, "shed but booked": 1, "nobody's": 1}})
	assert.Equal(t, &results.Audit{Approved: 3, Lost: 1, Doubled: 1, Unheard: 1, Unexplained: 2}, audit)
	assert.False(t, audit.Sound())
}
