package redisstore

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

// The URL is never quoted, since any part of a malformed one may be a password.
var errURL = errors.New("the Redis URL is not valid: write redis://[USER:PASSWORD@]HOST[:PORT][/DB], " +
	"redis+sentinel://[USER:PASSWORD@]HOST[:PORT],…/MASTER[/DB], either with rediss for TLS, or unix:///PATH, " +
	"with the password percent-encoded and only options that go-redis knows")

var sentinelURL = regexp.MustCompile(`^(?i:(rediss?)\+sentinel)://([^/?@]*@)?([^/?@]+)/([^/?@]+)([/?].*)?$`)

func parseURL(address string) (*redis.Options, error) {
	// A bare '#', '?' or '/' in a password would turn its start into the host.
	parsed, err := url.Parse(address)
	if err != nil || parsed.Opaque != "" || strings.Contains(address, "#") || parsed.Host != "" && strings.Contains(parsed.RawQuery+parsed.Path, "@") {
		return nil, errURL
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, errURL
	}
	options.ContextTimeoutEnabled = true
	options.DialerRetries = 1 // the book does the retrying
	if options.MaxRetries == 0 {
		options.MaxRetries = 1
	}
	if options.DialTimeout == 0 {
		options.DialTimeout = connectTimeout
	}
	return options, nil
}

// parseSentinelURL takes the parts that sentinelURL found. The user and password
// are the master's; the sentinels' own are options.
func parseSentinelURL(parts []string) (*redis.FailoverOptions, error) {
	scheme, user, hosts, master := parts[1], parts[2], parts[3], parts[4]
	database, rawQuery, _ := strings.Cut(parts[5], "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errURL
	}
	failover := &redis.FailoverOptions{MasterName: master, SentinelUsername: query.Get("sentinel_username"), SentinelPassword: query.Get("sentinel_password")}
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	o, err := parseURL(scheme + "://" + user + "master" + database + "?" + query.Encode())
	if err != nil {
		return nil, err
	}
	for host := range strings.SplitSeq(hosts, ",") {
		if _, _, err := net.SplitHostPort(host); err != nil {
			host += ":26379"
		}
		if name, _, err := net.SplitHostPort(host); err != nil || name == "" {
			return nil, errURL
		}
		failover.SentinelAddrs = append(failover.SentinelAddrs, host)
	}
	if failover.TLSConfig = o.TLSConfig; o.TLSConfig != nil {
		failover.TLSConfig.ServerName = "" // each server's own
	}
	failover.Username, failover.Password, failover.DB, failover.PoolSize = o.Username, o.Password, o.DB, o.PoolSize
	failover.DialTimeout, failover.ReadTimeout, failover.WriteTimeout = o.DialTimeout, o.ReadTimeout, o.WriteTimeout
	failover.ContextTimeoutEnabled, failover.DialerRetries, failover.MaxRetries = true, o.DialerRetries, o.MaxRetries
	return failover, nil
}

// connect makes the clients. where names the servers, for errors.
func connect(address string) (s *Store, where string, err error) {
	address = strings.TrimSpace(address)
	parts := sentinelURL.FindStringSubmatch(address)
	if parts == nil {
		options, err := parseURL(address)
		if err != nil {
			return nil, "", err
		}
		return &Store{client: redis.NewClient(options)}, options.Addr, nil
	}
	failover, err := parseSentinelURL(parts)
	if err != nil {
		return nil, "", err
	}
	s = &Store{master: failover.MasterName}
	for _, sentinel := range failover.SentinelAddrs {
		s.sentinels = append(s.sentinels, redis.NewSentinelClient(&redis.Options{
			Addr: sentinel, Username: failover.SentinelUsername, Password: failover.SentinelPassword, TLSConfig: failover.TLSConfig,
			DialTimeout: failover.DialTimeout, ContextTimeoutEnabled: true, DialerRetries: 1, MaxRetries: 1,
		}))
	}
	where = strings.Join(failover.SentinelAddrs, ",")
	s.client = redis.NewFailoverClient(failover)
	return s, where, nil
}
