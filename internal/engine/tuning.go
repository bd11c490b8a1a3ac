package engine

import "time"

// Spans of time that several parts share.
const (
	// TickEvery is fine enough for waits that people notice, and costs under 1% of a CPU.
	TickEvery = 5 * time.Millisecond
	// timerNoise is the delay that timers and scheduling add on a healthy server.
	timerNoise = time.Millisecond
	// moment outlasts a garbage collection and one period of a CPU quota.
	moment = 100 * time.Millisecond
	// calm is how long trouble must have stayed away to be over.
	calm = time.Second
)

// Baselines and evidence.
const (
	// minBaseline answers give a first idea of a route's latency.
	minBaseline = 8
	// A baseline remembers baselineSamples answers, which give its mean within a
	// tenth, or those of baselineLatencies if that is more. A queue that grows by
	// 1% of the capacity then outruns it.
	baselineSamples   = 128
	baselineLatencies = 100
	// The usual rate and crowd follow the load, so they remember only loadLatencies.
	loadLatencies = 4
	// A sample counts as at most outlier times the baseline, so that one stall does not move it.
	outlier = 16
	// recentSamples is the memory of a route's present latency.
	recentSamples  = 8
	latencySamples = 32
	// A rate looks back rateLatencies, so that work that ends in clumps does not make it swing.
	rateLatencies = 8
	// enoughEvidence is a score that chance seldom reaches. When it does, the
	// limit is generous, so the cost is small.
	enoughEvidence = 6
	// An answer that met no queue takes againstQueue off the score, so that it
	// climbs only while most requests are witnesses.
	againstQueue = 1.5
	// One in few is a small part. An answer is in order if it overtook no more of its
	// route's requests, which is what a pool holds when three times as many wait for it.
	few = 4
	// A request hangs if it is hangLatencies older than the answers around it. In a
	// pool that picks its waiters at random, one in 3,000 waits that long.
	hangLatencies = 8
	// samplesPerTick is how many requests a healthy group needs to see.
	samplesPerTick = 16
	// decisionsPerTick is about 100,000 a second, which keep the lock a sixth busy.
	decisionsPerTick = 512
)

// The limit.
const (
	// probe is a step that crosses the knee from a limit with its headroom.
	probe = 1.5
	// headroom keeps a tight limit above the knee, so that the bottleneck never idles.
	headroom = 1.3
	// maxStep bounds what a trial can cost: half the throughput, or twice the latency.
	// Only the first step to a tight limit, the step back from it, and a climb that
	// has twice met no queue go further.
	maxStep = 2
	// chance is the number of standard deviations that are put down to chance.
	chance = 2
	// tolerance is a difference too small to spend a trial on.
	tolerance = 0.15
	// worthwhile is the least gain in throughput that is worth more latency.
	worthwhile = 0.03
	// failing is the share of timeouts at which there is no throughput to protect.
	failing = 0.9
	// A window has at least minWindow requests. It goes on until its standard
	// error is within precision, or it has maxWindow.
	minWindow = 12
	maxWindow = 256
	precision = 0.03
	// Work is uneven if its variance is unevenWork times its squared mean; exponential work has 1.
	unevenWork = 0.6
	// firstRest is the number of windows between the first probes.
	firstRest = 2
	// Nothing ending for stallLatencies is a stall.
	stallLatencies = 4
	// Rests double at most maxDoublings times.
	maxDoublings = 7
	// minLimit lets a second request be ready when the first ends.
	minLimit = 2
	maxLimit = 1 << 24
)

// The queue.
const (
	// MaxRoutes bounds the routes that a group tells apart.
	MaxRoutes = 512
	// defaultMaxQueue bounds memory, and is far beyond any burst that is served in time.
	defaultMaxQueue = 1 << 16
	// minBacklog is the number of waiters that a shedding lane may always hold.
	minBacklog = 2
	// A lower rank goes first if it has waited nearTie times as long.
	nearTie = 1.1
	// tiers is the number of ranks by usage: the lightest has under 1/128 of the
	// time. The CPU rule spares tenants below heavyTier, which starts at 1/32.
	tiers     = 8
	heavyTier = 3
	// A usage has two rows of usageWidth, and halves after usageMemory requests.
	usageWidth  = 2048
	usageMemory = 2048
	// Each tick looks at minScan requests, or enough to see all within scanTicks.
	minScan   = 256
	scanTicks = 16
)

// Pacing.
const (
	// maxLag is the longest that the runtime leaves the network unpolled by itself.
	maxLag = 10 * time.Millisecond
	// A lag of pause has let requests grow old in the sockets.
	pause = 200 * time.Millisecond
	// shortRound is long enough to make the cost of a poll small, and it is what
	// a new request waits to be seen.
	shortRound = 4 * time.Millisecond
	// A goroutine that computes is preempted after timeSlice, and a longRound has over two.
	timeSlice = 10 * time.Millisecond
	longRound = 25 * time.Millisecond
	// New requests get overBackground times the CPU that background work takes.
	overBackground = 3
	// The background is measured in emptyRounds, since one may be long by chance. A long
	// background is measured again after remeasure rounds.
	emptyRounds = 2
	remeasure   = 8
	// A route is first taken to cost firstCost, and never under minCost. One round
	// can multiply its cost by maxCostStep.
	firstCost   = time.Millisecond
	minCost     = 100 * time.Nanosecond
	maxCostStep = 4
	// wakeCost is the least that a start is charged: that of waking a goroutine.
	wakeCost = 5 * time.Microsecond
	// transferCost is over twice what it takes to read a request or write a refusal.
	transferCost = 50 * time.Microsecond
)

// The load figure and the hint for retries.
const (
	loadMemory = 2 * time.Second
	// capacityMemory is how long the capacity seen in an overload is believed.
	capacityMemory = 5 * time.Minute
	// maxLoad keeps a stalled dependency from reading as endless demand.
	maxLoad = 10
	maxHint = 30 * time.Second
)
