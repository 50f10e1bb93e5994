package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/cellblock/cellblock/internal/workspace"
	"github.com/cellblock/cellblock/kernels"
	"github.com/cellblock/cellblock/session"
)

// The calls that nodes make of each other. Nodes of two releases run side by side, so the paths never change.
const (
	listCall           = "/v1/list"
	resolveCall        = "/v1/settle"
	setNotebookCall    = "/v1/tie"
	removeNotebookCall = "/v1/untie"
	followCall         = "/v1/follow"
	recordingCall      = "/v1/share-recording"
	offerCall          = "/v1/offer"
	deleteCall         = "/v1/delete-selected"

	listTimeout = 2 * time.Second
)

type question struct {
	Tenant   string           `json:"tenant,omitempty"`
	Session  string           `json:"session,omitempty"`
	Notebook session.Notebook `json:"notebook,omitzero"`
	IsSpared bool             `json:"spared,omitempty"`
	Clue     workspace.Clue   `json:"clue,omitzero"`
	Selector kernels.Selector `json:"selector,omitzero"`
	// Taker is the session that asks for an offer.
	Taker string `json:"taker,omitempty"`
}

type answer struct {
	Views []kernels.View `json:"views,omitempty"`
	Error string         `json:"error,omitempty"`
	Kind  string         `json:"kind,omitempty"`
}

var errorKinds = map[string]error{
	"not_here": ErrNotHere, "not_found": kernels.ErrNotFound, "invalid": kernels.ErrInvalid, "conflict": kernels.ErrConflict,
	"quota": kernels.ErrQuota, "storage": kernels.ErrStorage,
}

func (n *Node) calls() http.Handler {
	mux := http.NewServeMux()
	handle := func(path string, respond func(context.Context, question) ([]kernels.View, error)) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			var q question
			var a answer
			err := json.NewDecoder(r.Body).Decode(&q)
			if err == nil {
				a.Views, err = respond(r.Context(), q)
			}
			if err != nil {
				a.Error = err.Error()
			}
			for name, kind := range errorKinds {
				if errors.Is(err, kind) {
					a.Kind = name
				}
			}
			_ = json.NewEncoder(w).Encode(a) // the caller may have left
		})
	}
	handle(listCall, func(_ context.Context, q question) ([]kernels.View, error) { return n.kernels.ListHere(q.Tenant), nil })
	handle(resolveCall, func(ctx context.Context, q question) ([]kernels.View, error) {
		_, err := n.resolve(ctx, q.Session)
		return nil, err
	})
	for _, path := range []string{setNotebookCall, removeNotebookCall, followCall, recordingCall, offerCall, deleteCall} {
		handle(path, func(ctx context.Context, q question) (views []kernels.View, err error) {
			err = n.ReachHere(ctx, q.Tenant, q.Session, func(k *kernels.Kernel) (err error) {
				views, err = n.act(ctx, k, path, q)
				return err
			})
			return views, err
		})
	}
	return mux
}

func (p *Peer) ask(ctx context.Context, path string, q question) ([]kernels.View, error) {
	ctx, cancel := p.While(ctx)
	defer cancel()
	body, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+p.Address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	var a answer
	response, err := p.Transport().RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&a)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: a node did not answer: %w", kernels.ErrBusy, err)
	case a.Error == "":
		return a.Views, nil
	case errorKinds[a.Kind] != nil:
		return nil, kernels.Refuse(errorKinds[a.Kind], "%s", a.Error)
	}
	return nil, kernels.Refuse(kernels.ErrBusy, "%s", a.Error)
}

// Elsewhere implements Peers. Redis says which sessions there are, so none
// is missed while it moves or its node is silent; their nodes say how they are now.
func (n *Node) Elsewhere(tenant string) (views []kernels.View) {
	ctx, cancel := context.WithTimeout(n.ctx, 2*listTimeout)
	defer cancel()
	records, err := n.kernels.Book().Sessions(ctx, tenant)
	isWhole := err == nil && n.isStoreWhole(ctx)
	ctx, cancel = context.WithTimeout(n.ctx, listTimeout)
	defer cancel()
	var asking sync.WaitGroup
	var mu sync.Mutex
	byID := map[string]kernels.View{}
	for _, peer := range n.roster.all() {
		if isWhole && !slices.ContainsFunc(records, func(r session.Record) bool { return r.Node == peer.Name }) {
			continue
		}
		asking.Go(func() {
			told, _ := peer.ask(ctx, listCall, question{Tenant: tenant}) // else its records stand in
			mu.Lock()
			defer mu.Unlock()
			for _, view := range told {
				if view.Epoch >= byID[view.ID].Epoch {
					byID[view.ID] = view
				}
			}
		})
	}
	asking.Wait()
	for _, record := range records {
		if byID[record.ID].Fence() < record.Fence() && !n.kernels.Has(record.ID) {
			if view, isCreated := n.kernels.Describe(record); isCreated {
				byID[record.ID] = view
			}
		}
	}
	for _, view := range byID {
		views = append(views, view)
	}
	return views
}

// SetNotebook is Kernel.SetNotebook for a session on any node.
func (n *Node) SetNotebook(ctx context.Context, tenant, id string, notebook session.Notebook) (kernels.View, error) {
	return n.askOwner(ctx, setNotebookCall, question{Tenant: tenant, Session: id, Notebook: notebook})
}

// ShareRecording implements Peers.
func (n *Node) ShareRecording(ctx context.Context, tenant, id string) (kernels.View, error) {
	return n.askOwner(ctx, recordingCall, question{Tenant: tenant, Session: id})
}

// RemoveNotebook is Kernel.RemoveNotebook for a session on any node.
func (n *Node) RemoveNotebook(ctx context.Context, tenant, id, notebookID string, isSpared bool) error {
	_, err := n.askOwner(ctx, removeNotebookCall, question{Tenant: tenant, Session: id, Notebook: session.Notebook{ID: notebookID}, IsSpared: isSpared})
	return err
}

// Follow is Kernel.Follow for a session on any node.
func (n *Node) Follow(ctx context.Context, tenant, id, notebookID string, clue workspace.Clue) (kernels.View, error) {
	return n.askOwner(ctx, followCall, question{Tenant: tenant, Session: id, Notebook: session.Notebook{ID: notebookID}, Clue: clue})
}

func (n *Node) askOwner(ctx context.Context, path string, q question) (kernels.View, error) {
	var views []kernels.View
	err := n.Reach(ctx, q.Tenant, q.Session, func(k *kernels.Kernel) (err error) {
		views, err = n.act(ctx, k, path, q)
		return err
	}, func(peer *Peer) (err error) {
		views, err = peer.ask(ctx, path, q)
		return err
	})
	if err != nil {
		return kernels.View{}, err
	}
	return views[0], nil
}

func (n *Node) act(ctx context.Context, k *kernels.Kernel, path string, q question) (_ []kernels.View, err error) {
	switch path {
	case setNotebookCall:
		err = k.SetNotebook(q.Notebook)
	case removeNotebookCall:
		err = k.RemoveNotebook(q.Notebook.ID, q.IsSpared)
	case followCall:
		err = k.Follow(q.Notebook.ID, q.Clue)
	case recordingCall:
		err = n.mover.ShareRecording(ctx, k.View().Record)
	case offerCall:
		offer, err := n.mover.ShareOffer(ctx, k, q.Taker)
		return []kernels.View{offer}, notHereIfMoved(err)
	case deleteCall:
		err = whileHere(k, func() error { return k.DeleteIfSelected(q.Selector) })
	}
	return []kernels.View{k.View()}, notHereIfMoved(err)
}

// notHereIfMoved is for a call that can be repeated.
func notHereIfMoved(err error) error {
	if errors.Is(err, kernels.ErrMoved) {
		return ErrNotHere
	}
	return err
}

// whileHere keeps a drain from moving a session during work.
func whileHere(k *kernels.Kernel, work func() error) error {
	leave, err := k.Enter()
	if err != nil {
		return err
	}
	defer leave()
	return work()
}
