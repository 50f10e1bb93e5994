package tenants

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// burstTime is how much of its rate a tenant may spend at once.
const burstTime = 2 * time.Second

// A Throttle holds each tenant to its rate of requests.
type Throttle struct {
	perSecond func(tenant string) float64

	mu       sync.Mutex
	limiters map[string]*rate.Limiter // only tenants with a token get here, so it is bounded
}

// NewThrottle takes each tenant's rate, where 0 is no limit.
func NewThrottle(perSecond func(tenant string) float64) *Throttle {
	return &Throttle{perSecond: perSecond, limiters: map[string]*rate.Limiter{}}
}

// Admit counts a request, or says how long it would have to wait and at what
// rate. A refused request costs nothing.
func (t *Throttle) Admit(tenant string, now time.Time) (wait time.Duration, perSecond float64) {
	if perSecond = t.perSecond(tenant); perSecond <= 0 {
		return 0, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	limiter := t.limiters[tenant]
	if limiter == nil {
		limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(math.Ceil(perSecond*burstTime.Seconds()), math.MaxInt32)))
		t.limiters[tenant] = limiter
	}
	if limiter.AllowN(now, 1) {
		return 0, perSecond
	}
	return max(time.Millisecond, time.Duration((1-limiter.TokensAt(now))/perSecond*float64(time.Second))), perSecond
}
