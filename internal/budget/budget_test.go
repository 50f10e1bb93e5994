package budget

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestATenantLeavesRoomForOthersAndForSmallThings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(512*mib, time.Minute)
		take := func(tenant string, bytes int64) error { return b.Open(t.Context(), tenant).Take(bytes) }
		for range 4 {
			expect(t, take("greedy", 64*mib), nil)
		}
		expect(t, take("greedy", 5*mib), ErrFull)
		expect(t, take("greedy", mib), nil)
		for take("greedy", mib) == nil {
		}
		expect(t, take("greedy", FreeBytes), nil)
		expect(t, take("other", 65*mib), nil)
	})
}

func TestWaitersGetWhatIsFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(30*mib, time.Minute)
		ctx, leave := context.WithCancel(t.Context())
		expect(t, b.Open(ctx, "a").Take(100*mib), nil) // alone, any size passes
		time.AfterFunc(time.Second, leave)
		expect(t, b.Open(t.Context(), "a").Take(10*mib), nil)
	})
}

func TestOneOfThoseWhoWaitForEachOtherGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(30*mib, time.Minute)
		first, second := b.Open(t.Context(), "a"), b.Open(t.Context(), "a")
		expect(t, errors.Join(first.Take(7*mib), second.Take(7*mib)), nil)
		outcome := make(chan error)
		go func() { outcome <- first.Take(2 * mib) }()
		synctest.Wait()
		expect(t, second.Take(2*mib), ErrFull)
		second.Release()
		expect(t, <-outcome, nil)
	})
}

func TestTheTotalHoldsAndAllComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64*mib, time.Minute)
		var all sync.WaitGroup
		for seed := range uint64(40) {
			all.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				hold := b.Open(ctx, string(rune('a'+seed%5)))
				for range 50 {
					_ = hold.Take(random.Int64N(8 * mib))
					_, _ = hold.Cover(random.Int64N(8 * mib))
					if held := b.Held(); held < 0 || held > 64*mib {
						t.Errorf("%d bytes are held", held)
					}
					time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
					hold.Give(random.Int64N(16 * mib))
				}
			})
		}
		all.Wait()
		if synctest.Wait(); b.Held() != 0 || b.stuck != 0 || len(b.byTenant) != 0 {
			t.Errorf("%d bytes are left, of %v", b.Held(), b.byTenant)
		}
	})
}

func TestOnlyAStalledTransferIsCutOff(t *testing.T) {
	content := bytes.Repeat([]byte("0123456789"), 100_000)
	transfers := map[string]func(*Hold, net.Conn) ([]byte, error){
		"read": func(h *Hold, c net.Conn) ([]byte, error) { return h.Read(c, c.SetReadDeadline, int64(len(content))) },
		"read to the end": func(h *Hold, c net.Conn) ([]byte, error) {
			return h.ReadRest(io.LimitReader(c, int64(len(content))), c.SetReadDeadline, nil, mib)
		},
		"write": func(h *Hold, c net.Conn) ([]byte, error) {
			_, err := h.Write(c, c.SetWriteDeadline, content)
			return content, err
		},
	}
	for name, transfer := range transfers {
		for perSecond, succeeds := range map[int]bool{4000: true, 100: false} {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				var client sync.WaitGroup
				defer client.Wait()
				defer near.Close()
				client.Go(func() {
					var err error
					for at := 0; at < len(content) && err == nil; at += perSecond {
						if time.Sleep(time.Second); name == "write" {
							_, err = io.ReadFull(far, make([]byte, perSecond))
						} else {
							_, err = far.Write(content[at : at+perSecond])
						}
					}
				})
				got, err := transfer(New(64*mib, time.Minute).Open(t.Context(), "a"), near)
				if (err == nil) != succeeds || (succeeds && !bytes.Equal(got, content)) {
					t.Errorf("%s at %d bytes a second: %d bytes, %v", name, perSecond, len(got), err)
				}
			})
		}
	}
}
