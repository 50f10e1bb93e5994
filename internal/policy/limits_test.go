package policy

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func randomLimits(random *rand.Rand) (l Limits) {
	fields := reflect.ValueOf(&l).Elem()
	for i := range fields.NumField() {
		if random.IntN(4) == 0 {
			fields.Field(i).Set(reflect.ValueOf((least.number(i) + 1) * float64(1+random.IntN(4))).Convert(fields.Field(i).Type()))
		}
	}
	return l
}

func TestNarrowingNeverWidens(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		most, asked := randomLimits(random), randomLimits(random)
		got, err := most.Narrow(asked)
		isWider := false
		for i := range reflect.TypeFor[Limits]().NumField() {
			isWider = isWider || (most.number(i) != 0 && (got.number(i) == 0 || got.number(i) > most.number(i)))
			if asked.number(i) != 0 && got.number(i) != asked.number(i) {
				t.Fatalf("%+v narrowed by %+v is %+v", most, asked, got)
			}
		}
		if isWider != (err != nil) || isWider == (got.AtMost(most) == got) {
			t.Fatalf("%+v narrowed by %+v: %v", most, asked, err)
		}
		if err == nil {
			accepted++
		}
	}
	if _, err := (Limits{Processes: 64}).Narrow(Limits{Processes: -1}); err == nil || accepted < 100 {
		t.Fatalf("a negative limit gave %v; %d were accepted", err, accepted)
	}
}

func TestUnitsReadBackAsTheyPrint(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 1000 {
		size, seconds := Size(random.Int64N(4096)<<random.IntN(40)), Seconds(random.IntN(200)*[]int{1, 10, 60, 3600}[random.IntN(4)])
		var gotSize Size
		var gotSeconds Seconds
		if gotSize.Set(size.String()) != nil || gotSeconds.Set(seconds.String()) != nil || gotSize != size || gotSeconds != seconds {
			t.Fatalf("%v and %v came back as %v and %v", size, seconds, gotSize, gotSeconds)
		}
	}
	var l Limits
	if err := json.Unmarshal([]byte(`{"memory_bytes": "1 GiB", "disk_bytes": 2048, "idle_seconds": "2d", "cpu_seconds": 1.5, "file_bytes": null}`), &l); err != nil ||
		l != (Limits{MemoryBytes: 1 << 30, DiskBytes: 2048, IdleSeconds: 48 * 3600, CPUSeconds: 1.5}) {
		t.Fatalf("%+v, %v", l, err)
	}
	if err := json.Unmarshal([]byte(`{"memory_bytes": -1}`), &l); err == nil || !strings.Contains(err.Error(), "not a size") {
		t.Fatal(err)
	}
}
