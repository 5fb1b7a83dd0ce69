package main

import (
	"strconv"
	"strings"
	"sync/atomic"
)

// eachPage returns the URL each time. If that ends in {N}, the numbers below N take turns there.
func eachPage(url string) func() string {
	prefix, count, _ := strings.Cut(strings.TrimSuffix(url, "}"), "{")
	pages, err := strconv.ParseUint(count, 10, 64)
	if err != nil || pages == 0 {
		return func() string { return url }
	}
	var next atomic.Uint64
	return func() string { return prefix + strconv.FormatUint(next.Add(1)%pages, 10) }
}
