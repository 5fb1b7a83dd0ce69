// Package version holds the version that the build stamps into each binary.
package version

// Version is set by the Makefile through the linker.
var Version = "dev"
