package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
)

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, "  "+strings.Join(row, "\t"))
	}
	return table.Flush()
}

func bar(share float64) string {
	return fmt.Sprintf("%5.1f%% %s", 100*share, strings.Repeat("█", int(share*12+0.5)))
}
