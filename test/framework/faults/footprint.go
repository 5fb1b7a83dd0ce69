package faults

import "runtime"

// recordedWrite is how many bytes an injector keeps for each write.
const recordedWrite = 400

// Footprint is what this process holds, which must stay flat in a soak.
type Footprint struct {
	Goroutines int
	Heap       uint64
}

// Measure collects the garbage, and returns what is left.
func Measure() Footprint {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return Footprint{Goroutines: runtime.NumGoroutine(), Heap: stats.HeapAlloc}
}

// HeapAllowedAfter returns the largest heap that still counts as flat, so many writes later.
func (f Footprint) HeapAllowedAfter(writes int) uint64 {
	return f.Heap*3/2 + uint64(writes)*recordedWrite
}
