package engine

import (
	"hash/maphash"
	"math"
)

// usage is a count-min sketch of the time that each tenant or route has lately
// used or is waiting to use. Its size is bounded. The price is that a light tenant
// that collides with heavy ones in both rows is taken for heavy.
//
// Counting service and not arrivals makes the shares even out: whoever is being
// refused grows lighter until it is served again. The zero value is ready.
type usage struct {
	seconds [][2]float32 // by place and row; it grows to the highest place in use
	total   float32
	charges int
}

// mark is a place in each row of a usage. The zero mark stands for nobody.
type mark [2]uint16

var tenantSeed = maphash.MakeSeed()

func (u *usage) mark(tenant string) mark {
	if tenant == "" {
		return mark{}
	}
	hash := maphash.String(tenantSeed, tenant)
	return mark{uint16(1 + hash%(usageWidth-1)), uint16(hash >> 32 % usageWidth)}
}

// tier is 0 for the lightest users, and one more for each doubling of the share.
func (u *usage) tier(m mark) uint8 {
	if m == (mark{}) || int(max(m[0], m[1])) >= len(u.seconds) {
		return 0
	}
	share := min(u.seconds[m[0]][0], u.seconds[m[1]][1]) / u.total
	if !(share > 0) {
		return 0
	}
	_, exponent := math.Frexp(float64(share)) // 0 for a half or more
	return uint8(min(max(tiers-1+exponent, 0), tiers-1))
}

// charge counts a request, or with count -1 takes one back. Forgetting by volume,
// not by time, suits any request rate.
func (u *usage) charge(m mark, seconds float32, count int) {
	if m == (mark{}) {
		return
	}
	u.add(m, seconds*float32(count))
	if u.charges = max(u.charges+count, 0); u.charges < usageMemory {
		return
	}
	u.charges, u.total = u.charges/2, u.total/2
	for i, rows := range u.seconds {
		u.seconds[i] = [2]float32{rows[0] / 2, rows[1] / 2}
	}
}

// add corrects a charge.
func (u *usage) add(m mark, seconds float32) {
	if m == (mark{}) {
		return
	}
	if missing := int(max(m[0], m[1])) + 1 - len(u.seconds); missing > 0 {
		u.seconds = append(u.seconds, make([][2]float32, missing)...)
	}
	u.total += max(seconds, -u.seconds[m[0]][0])
	for row, i := range m {
		u.seconds[i][row] = max(u.seconds[i][row]+seconds, 0)
	}
}

// The resources that a route's cost is counted in.
const (
	slots = iota // the time for which it holds a slot
	cpu
)

// charge books a request's expected cost to its route and its tenant.
func (r *Request) charge() {
	r.charged = [2]float32{float32(max(r.route.baseline.mean, r.route.cpuCost()).Seconds()), float32(r.route.cpuCost().Seconds())}
	r.book(1)
}

func (r *Request) book(count int) {
	for resource, seconds := range r.charged {
		r.group.routeUsage[resource].charge(r.route.mark, seconds*r.weight, count)
	}
	r.group.tenants.charge(r.tenant, r.charged[slots], count)
}
