package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

const minLease = time.Second

func (s *Settings) InCluster() bool { return s.ClusterListen != "" }

func (s *Settings) checkCluster() error {
	_, _, listenErr := net.SplitHostPort(s.ClusterListen)
	host, _, advertiseErr := net.SplitHostPort(cmp.Or(s.ClusterAdvertise, s.ClusterListen))
	address, _ := netip.ParseAddr(host) // it may be a name
	switch {
	case !s.InCluster() && (s.S3 != "" || s.ClusterAdvertise != "" || s.OnStop == "drain"):
		return errors.New("s3, cluster-advertise and on-stop=drain are for a cluster; give cluster-listen too")
	case !s.InCluster():
		return nil
	case s.Redis == "" || s.S3 == "" || s.NoToken:
		return errors.New("a cluster needs redis, s3 and a token")
	case listenErr != nil || advertiseErr != nil:
		return errors.New("cluster-listen and cluster-advertise must be HOST:PORT, such as 10.0.0.5:8891")
	case host == "" || address.IsUnspecified():
		return errors.New("other nodes can't dial this one: give cluster-advertise an address that they reach it at")
	case s.Lease.Duration() < minLease:
		return fmt.Errorf("lease must be at least %v", minLease)
	}
	return nil
}
