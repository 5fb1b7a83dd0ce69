package varnish

import "fmt"

const (
	mebibyte = 1 << 20
	// processMemory is for varnishd's two processes, their idle threads and the loaded VCL.
	processMemory = 40 * mebibyte
	// The C compiler takes about 30 MiB, and 80 KiB for each backend. It runs while the cache is
	// full, and the number of backends cannot be in the template, so its share follows the limit.
	minCompilerMemory, maxCompilerMemory = 32 * mebibyte, 448 * mebibyte
	// maxLogSize is varnishd's default.
	maxLogSize = 80 * mebibyte
)

// memoryShares divides the container's memory limit, in bytes.
type memoryShares struct {
	cache int64
	// transient holds the bodies that are passed, and has no bound of its own.
	transient int64
	// log is nearly all of the work directory, which is in memory.
	log int64
}

func shareMemory(limit int64) memoryShares {
	shares := memoryShares{transient: 16*mebibyte + limit/8, log: min(limit/16, maxLogSize)}
	compiler := min(minCompilerMemory+limit/8, maxCompilerMemory)
	rest := limit - processMemory - compiler - shares.transient - shares.log
	// A quarter is left for fragmentation, each object's bookkeeping and busy threads.
	shares.cache = max(rest/4*3, limit/8)
	return shares
}

func inMebibytes(size int64) string { return fmt.Sprint(max(1, size/mebibyte), "M") }
