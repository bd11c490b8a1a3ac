package lifo_test

import (
	"fmt"
	"time"

	"github.com/headgate-go/headgate/lifo"
)

// Three requests arrive for each one that is served. The queue keeps the order
// of arrival until callers, who wait 30 ms, begin to leave. Then it turns round.
func Example() {
	var queue lifo.Queue[int]
	now := time.Now()
	for i := range 300 {
		now = now.Add(time.Millisecond / 3)
		queue.Push(now, &lifo.Entry[int]{Value: i})
		for queue.LongestWait(now) > 30*time.Millisecond {
			queue.Drop(now, queue.Oldest())
		}
		queue.Review(now, time.Millisecond)
		if i%3 != 2 {
			continue
		}
		if served := queue.Pop().Value; i == 29 || i == 299 {
			fmt.Printf("newest %d, served %d, standing %v\n", i, served, queue.Standing())
		}
	}
	// Output:
	// newest 29, served 9, standing false
	// newest 299, served 299, standing true
}
