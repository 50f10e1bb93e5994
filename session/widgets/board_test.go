package widgets

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cellblock/cellblock/internal/wire"
	"github.com/cellblock/cellblock/session"
)

// A cell is a board, with the output area of the request "cell".
type cell struct {
	Board
	reducer session.Reducer
}

func message(msgType string, content any, buffers ...[]byte) *wire.Message {
	return &wire.Message{Channel: wire.IOPub, Type: msgType, ParentID: "cell", Content: encode(content), Buffers: buffers}
}

func id(n int) string { return fmt.Sprintf("%032x", n) }

func (c *cell) open(n int, kind string, state object) {
	state["_model_name"], state["_model_module"] = kind+"Model", "@jupyter-widgets/controls"
	c.Follow(message("comm_open", object{"comm_id": id(n), "target_name": commTarget, "data": object{"state": state}}), "cell")
}

func (c *cell) box(n int, kind string, children ...int) {
	references := []string{}
	for _, child := range children {
		references = append(references, referencePrefix+id(child))
	}
	c.open(n, kind, object{"children": references})
}

func (c *cell) set(n int, state object) {
	c.Follow(message("comm_msg", object{"comm_id": id(n), "data": object{"method": "update", "state": state}}), "cell")
}

func (c *cell) emit(msgType string, content object) {
	if m := c.Route(message(msgType, content), "cell"); m != nil {
		c.reducer.Apply(m)
	}
}

func (c *cell) display(n int) {
	c.emit("display_data", object{"data": object{"text/plain": "stale", ViewType: object{"model_id": id(n)}}})
}

func (c *cell) text() string {
	for _, update := range c.Updates(1 << 20) {
		c.reducer.Apply(update)
	}
	var texts []string
	for _, output := range c.reducer.Outputs() {
		texts = append(texts, textOf(output))
	}
	return strings.Join(texts, "¦")
}

func (c *cell) expect(t *testing.T, want string) {
	t.Helper()
	if got := c.text(); got != want {
		t.Errorf("the cell shows %.300q, want %q", got, want)
	}
}

func TestOutputGoesToTheInnermostWidget(t *testing.T) {
	for seed := range uint64(200) {
		random, c := rand.New(rand.NewPCG(seed, 0)), new(cell)
		const count = 3
		want, stack := make([]string, count+1), []int{count} // the last is the cell's own
		for n := range count {
			c.open(n, "Output", object{"outputs": []int{}})
		}
		for step := range 30 {
			switch top, n := stack[len(stack)-1], random.IntN(count); random.IntN(6) {
			case 0:
				if !slices.Contains(stack, n) {
					stack = append(stack, n)
					c.set(n, object{"msg_id": "cell"})
				}
			case 1:
				if top != count {
					stack = stack[:len(stack)-1]
					c.set(top, object{"msg_id": ""})
				}
			case 2:
				want[top] = ""
				c.emit("clear_output", object{})
			default:
				want[top] += fmt.Sprintln(step)
				c.emit("stream", object{"text": fmt.Sprintln(step)})
			}
		}
		c.expect(t, want[count])
		c.StopCapturing()
		c.emit("clear_output", object{})
		for n := range count {
			c.display(n)
		}
		c.expect(t, strings.Join(want[:count], "¦"))
	}
}

func TestTheKernelsListAddsToWhatWasCaptured(t *testing.T) {
	list := func(texts ...string) object {
		outputs := []object{}
		for _, text := range texts {
			outputs = append(outputs, object{"output_type": "stream", "name": "stdout", "text": text})
		}
		return object{"outputs": outputs}
	}
	c := new(cell)
	c.open(1, "Output", list("a"))
	c.display(1)
	c.set(1, object{"msg_id": "cell"})
	c.emit("stream", object{"text": "b"})
	c.set(1, list("a", "c"))
	c.expect(t, "abc")
	if told := c.Unsynced(); len(told) != 1 || !strings.Contains(string(told[0]), `"text":"abc"`) || c.Unsynced() != nil {
		t.Errorf("the kernel is told %s", told)
	}
	c.set(1, list("x", "y"))
	c.expect(t, "xy")
}

func TestControlsAsText(t *testing.T) {
	for want, build := range map[string]func(*cell){
		"FloatSlider(value=0.5, description='it\\'s', min=-1.0)": func(c *cell) {
			c.open(0, "FloatSlider", object{"value": 0.5, "min": json.RawMessage("-1.0"), "max": json.RawMessage("100.0"), "description": "it's", "disabled": false})
		},
		"SelectMultiple(value=('b',), options=('a', 'b'))": func(c *cell) {
			c.open(0, "SelectMultiple", object{"_options_labels": []string{"a", "b"}, "index": []int{1}})
		},
		"Password()":  func(c *cell) { c.open(0, "Password", object{"value": "secret"}) },
		"a\t1 < 2\nb": func(c *cell) { c.open(0, "HTML", object{"value": "<style>x</style><tr><td>a<td>1 &lt; 2</tr>b"}) },
		"[One]\nx [a widget]\ny": func(c *cell) {
			c.open(1, "Label", object{"value": "x"})
			c.open(2, "Label", object{"value": "y"})
			c.open(3, "Layout", object{"display": "none"})
			c.open(4, "Label", object{"value": "hidden", "layout": referencePrefix + id(3)})
			c.box(5, "HBox", 4, 1, 99)
			c.box(0, "Tab", 5, 0, 2)
			c.set(0, object{"titles": []string{"One"}})
		},
	} {
		c := new(cell)
		build(c)
		c.display(0)
		c.expect(t, want)
	}
}

func TestABoardIsBounded(t *testing.T) {
	c, large := new(cell), strings.Repeat("x", MaxBytes/8)
	c.open(0, "Label", object{"value": "kept by its use"})
	c.open(1, "Layout", object{})
	c.open(2, "Label", object{"layout": referencePrefix + id(1)})
	c.display(0)
	for n := 10; n < 20; n++ {
		c.open(n, "Label", object{"value": large})
		c.set(0, object{"value": fmt.Sprint(n)})
		c.set(2, object{})
	}
	c.expect(t, "19")
	saved := c.Copy().Saved(session.Cleaner{})
	if _, hasOrphan := saved[id(2)]; c.size > MaxBytes || len(saved) != 8 || hasOrphan {
		t.Errorf("%d bytes are held, and %d widgets saved", c.size, len(saved))
	}

	// Each box has the next twice, which makes 2^40 labels.
	c = new(cell)
	for n := range 40 {
		c.box(n, "VBox", n+1, n+1)
	}
	c.open(40, "Label", object{"value": large[:10_000]})
	c.display(30)
	if text := c.text(); len(text) > 3<<20 || !strings.HasSuffix(text, leftOut) {
		t.Errorf("%d bytes are shown", len(text))
	}
	c.emit("clear_output", object{})
	c.display(0)
	c.expect(t, leftOut)
}

func TestSavedWidgetsHaveNoSecrets(t *testing.T) {
	c, recorder := new(cell), session.NewRecorder(session.RecorderLimits{})
	recorder.Hide("hunter2")
	c.open(1, "Text", object{"value": "a hunter2"})
	recorder.Hide("hunter3 & 4")
	c.open(4, "HTML", object{"value": "hunter3\u2007&amp;\u20074"})
	c.open(2, "Password", object{"value": "typed"})
	c.open(3, "Output", object{"msg_id": "cell"})
	c.emit("stream", object{"text": "hunter2"})
	if saved := string(encode(c.Copy().Saved(recorder.Cleaner()))); strings.Contains(saved, "hunter") || strings.Contains(saved, "typed") || strings.Count(saved, "••••••") != 3 {
		t.Errorf("saved: %s", saved)
	}
}

func TestAnyMemberMayHaveAnyType(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), new(cell)
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	for range 1500 {
		n := random.IntN(4)
		state := object{}
		for name := range strings.FieldsSeq("children titles value outputs msg_id layout index _options_labels min max format selected_index") {
			if reference := `"` + referencePrefix + id(random.IntN(5)) + `"`; random.IntN(4) == 0 {
				state[name] = json.RawMessage(pick(`null`, `1e999`, `0`, `"cell"`, `"png"`, `"\ud800<b"`, `{"a":[]}`, reference, "["+reference+",0,"+reference+"]",
					`[{"output_type":"display_data","data":{"`+ViewType+`":{"model_id":"`+id(n)+`"}}},{"output_type":"error"},{"output_type":7}]`))
			}
		}
		switch random.IntN(6) {
		case 0:
			c.open(n, pick("Output", "HBox", "Stack", "HTML", "Image", "Dropdown", "FloatProgress"), state)
		case 1:
			c.display(n)
		case 2:
			c.Follow(message("comm_close", object{"comm_id": id(n)}), "cell")
			c.Shrink(random.IntN(8000))
		case 3:
			c.emit(pick("stream", "error", "clear_output", "update_display_data"), state)
		default:
			paths := json.RawMessage(pick(`[["value"]]`, `[["value",0],[],7]`, `{}`))
			c.Follow(message("comm_msg", object{"comm_id": id(n), "data": object{"method": pick("update", "echo_update"), "state": state, "buffer_paths": paths}}, []byte("a"), nil), "cell")
		}
		for _, m := range append(c.Updates(10_000), c.Asides("other", 10_000)...) {
			if !json.Valid(m.Content) || len(m.Content) > 1<<20 {
				t.Fatalf("a widget is shown as %.500s", m.Content)
			}
		}
		size := 0
		for _, w := range c.models {
			size += w.size()
		}
		if saved := string(encode(c.Copy().Saved(session.Cleaner{}))); saved == "" || strings.Contains(saved, `\ud800`) || size != c.size {
			t.Fatalf("%d bytes are counted as %d, and saved as %s", size, c.size, saved)
		}
	}
}

func TestABufferDoesNotKeepItsFrame(t *testing.T) {
	c, frame := new(cell), make([]byte, 1<<20)
	data := object{"state": object{}, "buffer_paths": [][]string{{"value"}}}
	c.Follow(message("comm_open", object{"comm_id": id(0), "target_name": commTarget, "data": data}, frame[:1:1]), "cell")
	if &c.models[id(0)].buffers["value"][0].Data[0] == &frame[0] {
		t.Error("one byte holds a frame of 1 MiB")
	}
}

// Each view reads all of a widget that shows next to nothing.
func TestManyViewsOfALargeWidgetAreBoundedWork(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for name, state := range map[string]object{
		"HTML":   {"value": "<style>" + large},
		"Output": {"outputs": []object{{"output_type": "display_data", "data": object{"text/plain": large + large + large}}}},
	} {
		c := new(cell)
		c.open(0, name, state)
		for n := 1; n <= maxViews; n++ {
			c.box(n, "VBox", 0)
			c.display(n)
		}
		if c.Updates(1 << 20); c.Effort() < len(large)/2 || c.Effort() > 2*maxEffort {
			t.Errorf("painting a large %s reads %d bytes", name, c.Effort())
		}
	}
}

func TestTheKernelIsNotToldMoreThanAMessageHolds(t *testing.T) {
	c := new(cell)
	c.open(0, "Output", object{"msg_id": "cell"})
	c.Route(&wire.Message{Channel: wire.IOPub, Type: "stream", ParentID: "cell", Content: []byte(`{"name":"stdout","text":"` + strings.Repeat("<", wire.MaxMessageBytes/6) + `"}`)}, "cell")
	for _, content := range c.Unsynced() {
		if len(content) > wire.MaxMessageBytes {
			t.Errorf("a message has %d bytes", len(content))
		}
	}
}

func TestAnOutputWidgetThatIsUnknownLeavesItsOutputToTheCell(t *testing.T) {
	before, after := new(cell), new(cell)
	before.open(1, "Output", object{"msg_id": "cell"})
	after.Resume("cell", before.Capturing("cell"))
	for _, text := range []string{"a", "b"} {
		after.emit("stream", object{"text": text})
		after.emit("clear_output", object{})
		after.set(1, object{"msg_id": ""})
		after.set(2, object{"msg_id": "cell"})
	}
	after.expect(t, "ab")
	after.set(2, object{"msg_id": ""})
	after.emit("clear_output", object{})
	after.expect(t, "")
}
