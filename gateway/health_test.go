package gateway

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestReadinessOutlastsOnlyABriefOutage(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	h, began, down := &health{stopping: ctx}, time.Now(), errors.New("down")
	for _, step := range []struct {
		after   time.Duration
		failure error
		isReady bool
	}{
		{0, nil, true}, {time.Second, down, true}, {outageGrace, down, true}, {outageGrace + 2*time.Second, down, false},
		{time.Hour, nil, true}, {2 * time.Hour, down, true},
	} {
		h.note(began.Add(step.after), step.failure)
		if err := h.whyNotReady(began.Add(step.after)); (err == nil) != step.isReady {
			t.Errorf("after %v: %v", step.after, err)
		}
	}
	h.note(began, nil)
	if stop(); h.whyNotReady(began) == nil {
		t.Error("a stopping gateway is ready")
	}
}
