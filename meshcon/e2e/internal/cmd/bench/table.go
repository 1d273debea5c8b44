package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A figure is one row of a table.
type figure struct {
	name    string
	targets []target
}

// A target bounds our value, or with a peer the ratio of ours to the peer's. The zero value is none.
type target struct {
	bound  float64
	peer   string
	lower  bool   // is better
	column string // whose value, if not the table's judged one
}

func atLeast(bound float64, peer string) target { return target{bound: bound, peer: peer} }
func atMost(bound float64, peer string) target  { return target{bound: bound, peer: peer, lower: true} }

// of makes it a target for another column.
func (t target) of(column string) target {
	t.column = column
	return t
}

// A table holds each figure's value for each column, round by round.
type table struct {
	title   string
	judged  string // the column that targets are for
	columns []string
	rows    []*row
}

type row struct {
	figure
	values map[string][]float64
}

func newTable(title string) *table { return &table{title: title, judged: ours} }

func (t *table) add(f figure, column string, value float64) {
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	i := slices.IndexFunc(t.rows, func(r *row) bool { return r.name == f.name })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, &row{f, map[string][]float64{}})
	}
	t.rows[i].values[column] = append(t.rows[i].values[column], value)
}

func (t *table) print() { fmt.Print(t) }

func (t *table) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "\n### %s\n\n| | %s | Target |\n|%s\n", t.title, strings.Join(t.columns, " | "), strings.Repeat("---|", len(t.columns)+2))
	for _, r := range t.rows {
		cells := []string{r.name}
		for _, column := range t.columns {
			cells = append(cells, spread(r.values[column]))
		}
		var verdicts []string
		for _, target := range r.targets {
			if verdict := t.judge(r, target); verdict != "" {
				verdicts = append(verdicts, verdict)
			}
		}
		fmt.Fprintf(&out, "| %s | %s |\n", strings.Join(cells, " | "), strings.Join(verdicts, "; "))
	}
	return out.String()
}

func (t *table) judge(r *row, target target) string {
	values := r.values[cmp.Or(target.column, t.judged)]
	if target.peer != "" {
		values = ratios(values, r.values[target.peer])
	}
	if target.bound == 0 || len(values) == 0 {
		return ""
	}
	verdict, relation, met := "**missed**", "at least", median(values) >= target.bound
	if target.lower {
		relation, met = "at most", median(values) <= target.bound
	}
	if met {
		verdict = "met"
	}
	if target.column != "" {
		relation = target.column + " " + relation
	}
	if target.peer == "" {
		return fmt.Sprintf("%s %s: %s", relation, digits(target.bound), verdict)
	}
	return fmt.Sprintf("%s %v × %s: %s, %s", relation, target.bound, target.peer, spread(values), verdict)
}

// ratios divides values that were taken in the same round.
func ratios(a, b []float64) (quotients []float64) {
	for i := range min(len(a), len(b)) {
		quotients = append(quotients, a[i]/b[i])
	}
	return quotients
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	if len(values) == 0 {
		return ""
	}
	low, high := digits(slices.Min(values)), digits(slices.Max(values))
	if low == high {
		return low
	}
	return fmt.Sprintf("%s (%s–%s)", digits(median(values)), low, high)
}

// digits rounds to three significant digits, or to two decimals.
func digits(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // it parses what it wrote
	return strconv.FormatFloat(math.Round(v*100)/100, 'f', -1, 64)
}
