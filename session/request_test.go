package session_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/redistest"
	"github.com/cellblock/cellblock/session"
)

type requests = map[string]*session.Request

func request(code, private string) *session.Request {
	return &session.Request{Data: json.RawMessage(asJSON(code)), Private: []byte(private)}
}

func (w *writer) changeRequests(change requests) {
	w.rig.Append(session.Change{Record: w.record, Requests: change})
}

// requests gives each as its code and its private part.
func (w *writer) requests() map[string]string {
	found := map[string]string{}
	for name, r := range must(w.rig.Requests(w.rig.Context(), w.record.ID)) {
		if found[name] = strings.Trim(string(r.Data), `"`) + string(r.Private); len(r.Sealed) > 0 {
			found[name] += " unreadable"
		}
	}
	return found
}

func TestRequests(t *testing.T) {
	onBothStores(t, func(r *rig) {
		w, stale := r.writer("s"), r.writer("s")
		w.record.Epoch = 2
		w.changeRequests(requests{"a": request("1", "!"), "": request(large("2"), ""), "quick": request("3", "")})
		w.changeRequests(requests{"quick": nil, "never": nil})
		same(r, w.requests(), map[string]string{"a": "1!", "": large("2")})

		w.changeRequests(requests{"": nil})
		stale.changeRequests(requests{"a": nil, "stale": request("4", "")})
		r.Append(session.Change{Record: stale.record, ResetRequests: true})
		r.reopenWith(r.saveJournal())
		same(r, w.requests(), map[string]string{"a": "1!"})

		w.changeRequests(requests{"a": request("again", "")})
		w.changeRequests(requests{"a": nil, "b": request("5", "")})
		same(r, w.requests(), map[string]string{"b": "5"})

		r.Append(session.Change{Record: w.record, ResetRequests: true, Requests: requests{"c": request("6", "?")}})
		same(r, w.requests(), map[string]string{"c": "6?"})
		r.check(r.Adopt(r.Context(), w.record))
		same(r, w.requests(), map[string]string{"c": "6?"})

		r.check(r.Supersede(r.Context(), w.record, w.record, nil))
		same(r, w.requests(), map[string]string{})

		w.changeRequests(requests{"d": request("7", "")})
		same(r, len(w.requests()), 1)
		r.Append(session.Change{Record: w.record, Delete: true})
		same(r, len(w.requests()), 0)
	})
}

func TestAQuickCellsRequestNeverReachesTheStore(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	w, client := r.writer("s"), r.redisClient()
	countWrites := func(change func()) string {
		r.check(client.Save(t.Context()).Err())
		change()
		r.check(r.WaitStored(t.Context()))
		return must(client.InfoMap(t.Context(), "persistence").Result())["Persistence"]["rdb_changes_since_last_save"]
	}
	countWrites(w.commit)
	same(t, countWrites(func() {
		w.changeRequests(requests{"a": request("1", "")})
		w.changeRequests(requests{"a": nil})
	}), countWrites(w.commit))
}

func TestAPrivatePartIsNeverStoredInClear(t *testing.T) {
	onBothStores(t, func(r *rig) {
		const password = "correct horse battery"
		w := r.writer("s")
		w.changeRequests(requests{"a": request("visible", password)})
		stored := strings.Join(r.files("."), "")
		r.check(r.Close()) // writes the spare file
		r.open()
		if stored += strings.Join(r.files("."), ""); r.redis != nil {
			stored += asJSON(must(r.redisClient().HVals(r.Context(), "cellblock:requests:s").Result()))
		}
		same(r, []bool{strings.Contains(stored, "visible"), strings.Contains(stored, password), strings.Contains(stored, base64.StdEncoding.EncodeToString([]byte(password)))},
			[]bool{true, false, false})
		same(r, w.requests(), map[string]string{"a": "visible" + password})

		_, err := json.Marshal(request("", password))
		sealed := r.Seal("s", "a", *request("", password))
		same(r, []any{err != nil, string(r.Unseal("s", "a", sealed).Private), r.Unseal("other", "a", sealed).Private == nil}, []any{true, password, true})

		r.check(r.Close())
		r.check(os.Remove(r.path(session.KeyFile)))
		r.open()
		same(r, w.requests(), map[string]string{"a": "visible unreadable"})
	})
}

func TestErasingLeavesNoCopyOfTheRequest(t *testing.T) {
	r := newRig(t, redistest.Start(t))
	w := r.writer("s")
	w.changeRequests(requests{"a": request(large("private"), ""), "b": request("public", "")})
	r.check(r.Close()) // writes the spare file
	r.open()
	w.run("private")
	w.changeRequests(requests{"a": nil})
	r.check(r.Erase(t.Context(), w.record, 1))
	if strings.Contains(strings.Join(r.files("."), ""), "private") {
		t.Fatal("the erased code is still in the data folder")
	}
	w.changeRequests(requests{"c": request("later", "")})
	r.check(r.Close())
	r.check(r.redisClient().FlushAll(t.Context()).Err())
	r.open()
	same(t, w.requests(), map[string]string{"b": "public", "c": "later"})
}

func TestAnOlderDumpBringsBackNoRequest(t *testing.T) {
	r := newRig(t, redistest.Start(t, "--appendonly", "no"))
	w := r.writer("s")
	w.record.Sandbox = "box"
	for i := range 3 {
		w.changeRequests(requests{fmt.Sprint(i): request("code", "!"), fmt.Sprint(i - 1): nil})
		if r.check(r.WaitStored(t.Context())); i == 0 {
			r.check(r.redisClient().Save(t.Context()).Err())
		}
	}
	r.check(r.Close()) // empties the journal
	r.redis.Restart()
	r.open()
	same(t, w.requests(), map[string]string{"2": "code!"})
}

func TestTheNewestKeysAreRemembered(t *testing.T) {
	onBothStores(t, func(r *rig) {
		record := session.Record{ID: "s", Sandbox: "box"}
		var keys []session.Key
		for record.Keys < session.MaxKeys+2 {
			record.Keys++
			keys = append(keys, session.Key{Serial: record.Keys, ID: fmt.Sprint(record.Keys), Number: 1, Digest: r.Digest([]byte("code"))})
		}
		for some := range slices.Chunk(keys, session.MaxKeys) {
			r.Append(session.Change{Record: record, Keys: some})
			r.check(r.WaitStored(r.Context()))
		}
		if r.check(r.Close()); r.redis != nil {
			r.check(r.redisClient().FlushAll(r.Context()).Err())
		}
		r.open()
		same(r, []any{must(r.Keys(r.Context(), "s")), r.Digest([]byte("code"))}, []any{keys[2:], keys[0].Digest})
	})
}
