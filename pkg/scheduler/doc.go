// Package scheduler answers two questions without I/O: which nodes a pod may run on, and
// which server group gains or loses the next pod.
package scheduler
