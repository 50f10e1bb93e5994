package egress

// Traffic gives how many connections are open, and how many bytes all have carried so far.
func (p *Proxy) Traffic() (open int, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bytes = p.carried
	for c := range p.open {
		bytes += c.sent.Load() + c.received.Load()
	}
	return len(p.open), bytes
}
