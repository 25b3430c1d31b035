# shellcheck shell=bash
# Shared by the bandwidth benchmarks.

# Prints the figures of the report on stdin, one a line, and fails if it has none.
figures() { sed -n 's/^ *"value": \([^,]*\),$/\1/p' | grep .; }

# Reads lines of `CASE OURS THEIRS` and prints, for each case, the medians of both and of their ratio.
side_by_side() {
    local line
    # Anything else is progress or an error, and is passed on at once.
    while read -r line; do
        if [[ $line =~ ^[^\ ]+(\ [0-9][0-9.e+-]*){2}$ ]]; then echo "$line"; else echo "$line" >&2; fi
    done | awk -v theirs="$1" '
        function median(values, key, n,    i, j, sorted, value) {
            for (i = 1; i <= n; i++) {
                value = values[key, i]
                for (j = i; j > 1 && sorted[j - 1] > value; j--) sorted[j] = sorted[j - 1]
                sorted[j] = value
            }
            least = sorted[1]; most = sorted[n]
            return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
        }
        !($1 in pairs) { order[++cases] = $1 }
        { n = ++pairs[$1]; ours[$1, n] = $2 + 0; other[$1, n] = $3 + 0; ratio[$1, n] = $2 / $3 }
        END {
            printf "%-38s %6s %12s %12s %7s  %s\n", "median of", "pairs", "imgvet", theirs, "ratio", "range of ratios"
            for (c = 1; c <= cases; c++) {
                key = order[c]; n = pairs[key]
                printf "%-38s %6d %12.5g %12.5g", key, n, median(ours, key, n), median(other, key, n)
                printf " %7.3f", median(ratio, key, n)
                printf "  %.3f to %.3f\n", least, most
            }
        }'
}
