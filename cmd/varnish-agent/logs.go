package main

import (
	"context"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/go-logr/logr"
)

// Verbosity v is slog's level -v.
const (
	infoLevel  = slog.Level(-2)
	debugLevel = slog.Level(-4)
)

// logs is a log whose level and format follow the VarnishCluster.
type logs struct {
	json, text slog.Handler
	level      slog.LevelVar
	fixedLevel bool
	console    atomic.Bool
}

// newLogs leaves the level to the VarnishCluster if verbosity is negative.
func newLogs(out io.Writer, verbosity int) *logs {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if level, ok := attr.Value.Any().(slog.Level); ok && level < slog.LevelInfo {
			if attr.Value = slog.AnyValue(slog.LevelInfo); level < infoLevel {
				attr.Value = slog.AnyValue(slog.LevelDebug)
			}
		}
		return attr
	}}
	l := &logs{json: slog.NewJSONHandler(out, options), text: slog.NewTextHandler(out, options), fixedLevel: verbosity >= 0}
	l.level.Set(slog.Level(-verbosity))
	l.set("", "")
	return l
}

func (l *logs) set(level, format string) {
	l.console.Store(format == "console")
	switch {
	case l.fixedLevel:
	case level == "debug":
		l.level.Set(debugLevel)
	case level == "info" || level == "":
		l.level.Set(infoLevel)
	default:
		l.level.Set(slog.LevelError)
	}
}

func (l *logs) logger() logr.Logger { return logr.FromSlogHandler(handler{l, l.json, l.text}) }

// handler keeps its attributes in both formats, since loggers outlive a change of format.
type handler struct {
	logs       *logs
	json, text slog.Handler
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.logs.level.Level()
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	if h.logs.console.Load() {
		return h.text.Handle(ctx, record)
	}
	return h.json.Handle(ctx, record)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.logs, h.json.WithAttrs(attrs), h.text.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.logs, h.json.WithGroup(name), h.text.WithGroup(name)}
}
