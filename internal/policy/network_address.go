package policy

import (
	"net/netip"
	"strings"
)

// An AddressClass says where an IP address leads.
type AddressClass string

// The classes, worded to fit "a … address".
const (
	AddressPublic      AddressClass = "public"
	AddressLoopback    AddressClass = "loopback"
	AddressPrivate     AddressClass = "private"
	AddressLinkLocal   AddressClass = "link-local"
	AddressMetadata    AddressClass = "cloud metadata"
	AddressCGNAT       AddressClass = "carrier-grade NAT"
	AddressMulticast   AddressClass = "multicast"
	AddressUnspecified AddressClass = "wildcard"
	AddressTunnelled   AddressClass = "6to4, Teredo or local NAT64"
	AddressReserved    AddressClass = "reserved"
)

var (
	nat64Range    = netip.MustParsePrefix("64:ff9b::/96")
	globalUnicast = netip.MustParsePrefix("2000::/3")
	// The first match counts.
	addressClasses = []struct {
		class  AddressClass
		ranges []netip.Prefix
	}{
		{AddressMetadata, mustRanges("169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 168.63.129.16 192.0.0.192 " +
			"fd00:ec2::254 fd00:ec2::23 fd20:ce::254")},
		{AddressUnspecified, mustRanges("0.0.0.0/8 ::")},
		{AddressLoopback, mustRanges("127.0.0.0/8 ::1")},
		{AddressPrivate, mustRanges("10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10")},
		{AddressLinkLocal, mustRanges("169.254.0.0/16 fe80::/10")},
		{AddressCGNAT, mustRanges("100.64.0.0/10")},
		{AddressMulticast, mustRanges("224.0.0.0/4 255.255.255.255 ff00::/8")},
		{AddressTunnelled, mustRanges("2002::/16 2001::/32 64:ff9b:1::/48 192.88.99.0/24")},
		{AddressReserved, mustRanges("192.0.0.0/24 192.0.2.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 " +
			"2001::/23 2001:db8::/32 3fff::/20")},
	}
)

// ClassifyAddress judges a mapped or NAT64 address by the IPv4 address in it.
func ClassifyAddress(address netip.Addr) AddressClass {
	if !address.IsValid() {
		return AddressUnspecified
	}
	address = address.Unmap().WithZone("")
	if nat64Range.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	for _, entry := range addressClasses {
		for _, prefix := range entry.ranges {
			if prefix.Contains(address) {
				return entry.class
			}
		}
	}
	if address.Is6() && !globalUnicast.Contains(address) {
		return AddressReserved
	}
	return AddressPublic
}

func parseAddressRange(text string) (netip.Prefix, bool) {
	text = strings.NewReplacer("[", "", "]", "").Replace(text)
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), err == nil
}

func rangeCovers(outer, inner netip.Prefix) bool {
	return outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
}

func mustRanges(list string) (ranges []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		prefix, ok := parseAddressRange(text)
		if !ok {
			panic("bad address range " + text)
		}
		ranges = append(ranges, prefix)
	}
	return ranges
}
