// Package session holds what is remembered of a session: its record, history
// and variables. It is the server's own package, with no promise of stability.
//
// A Recorder turns kernel messages into changes. A Book writes changes to a
// local journal, feeds them from there to a Store, and answers reads.
package session
