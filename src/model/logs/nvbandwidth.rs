//! Reads what nvbandwidth prints, as text or with `--json`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{BenchLog, excerpt, lines, number, pattern, single};
use crate::model::measurement::{Method, plain};

const TOOL: &str = "nvbandwidth";
/// The tests that `bench gpu` has too, under its names. The others keep their own.
const SHARED: [(&str, &str); 6] = [
    ("host_to_device_memcpy_ce", "host_to_device"),
    ("device_to_host_memcpy_ce", "device_to_host"),
    ("host_to_device_bidirectional_memcpy_ce", "host_to_device.bidirectional"),
    ("device_to_host_bidirectional_memcpy_ce", "device_to_host.bidirectional"),
    ("device_local_copy", "on_device"),
    ("device_to_device_memcpy_write_ce", "device_to_device"),
];

static RUNNING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\brunning ([a-z_]{1,80}(?:_ce|_sm|_copy))\.?\s*$"));
static DEVICE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:^|device )(\d{1,4}): +(\S.*?)(?: \([[:xdigit:]:]+\).*)?\s*$"));

#[derive(Default)]
struct Reader {
    log: BenchLog,
    /// By the number that the tables give each GPU.
    models: BTreeMap<String, String>,
}

/// One matrix of figures.
struct Table {
    name: String,
    unit: &'static str,
    rows_are_gpus: bool,
}

impl Table {
    /// `None` if the line does not describe a matrix.
    fn new(test: &str, description: &str) -> Option<Self> {
        let description = description.trim_end().to_ascii_lowercase();
        let unit = [("(gb/s)", "GB/s"), ("(ns)", "ns")].into_iter().find(|(end, _)| description.ends_with(end))?.1;
        let name = SHARED.iter().find(|(theirs, _)| *theirs == test).map_or(test, |(_, ours)| ours);
        // A test of both directions between GPUs prints each, and then their sum.
        let part = ["read1", "read2", "write1", "write2"].into_iter().find(|part| description.contains(part));
        let name = format!("gpu.{name}{}", part.map(|part| format!(".{part}")).unwrap_or_default());
        Some(Self { name, unit, rows_are_gpus: description.contains("gpu(row)") })
    }
}

impl Reader {
    fn read_device(&mut self, line: &str) {
        self.models.extend(DEVICE.captures(line).map(|found| (found[1].to_owned(), excerpt(&found[2]))));
    }

    fn add(&mut self, table: &Table, row: &str, column: &str, figure: &str) {
        // A pair that cannot be tested is `N/A`, or zero in older versions.
        let Some(value) = number(figure).filter(|value| *value > 0.0) else { return };
        let subject = if table.rows_are_gpus { format!("gpu{row}->gpu{column}") } else { format!("gpu{column}") };
        let method = Method { tool: TOOL.into(), hardware: self.models.get(column).cloned(), ..Method::default() };
        self.log.push(|| single(table.name.clone(), &subject, 0, table.unit, value, method));
    }
}

/// `None` if the text is not nvbandwidth's.
pub fn parse_text(text: &str) -> Option<BenchLog> {
    let (mut reader, mut test, mut table, mut columns) = (Reader::default(), None, None, Vec::new());
    // The line of a test that has shown neither a figure nor a reason for having none.
    let mut awaited = None;
    let place = |line: usize| format!("line {line}");
    for (index, line) in lines(text) {
        if let Some(running) = RUNNING.captures(line) {
            (test, table) = (Some(running[1].to_ascii_lowercase()), None);
            reader.log.unfinished = reader.log.unfinished.or(awaited.replace(index).map(place));
            continue;
        }
        let lower = line.to_ascii_lowercase();
        let Some(test) = &test else {
            if lower.contains("device ") {
                reader.read_device(line);
            }
            continue;
        };
        let is_label = |word: &&str| word.ends_with([':', ']', 'z']);
        let words: Vec<_> = lower.split_whitespace().skip_while(is_label).collect();
        let are_figures = words.iter().all(|word| word.len() < 20 && (*word == "n/a" || number(word).is_some()));
        match (&table, words.split_first()) {
            (Some(_), Some(_)) if are_figures && columns.is_empty() => {
                columns = words.iter().map(|it| it.to_string()).collect()
            }
            (Some(table), Some((row, figures))) if are_figures => {
                figures.iter().zip(&columns).for_each(|(figure, column)| reader.add(table, row, column, figure));
                awaited = (figures.len() != columns.len()).then_some(index);
            }
            _ if lower.contains("waiv") => (table, awaited) = (None, None),
            _ if lower.contains("error") || lower.contains("assert") => {
                _ = reader.log.error.get_or_insert_with(|| excerpt(line))
            }
            _ => (table, columns) = (Table::new(test, line), Vec::new()),
        }
    }
    let unfinished = reader.log.unfinished.or(awaited.map(place));
    test.map(|_| BenchLog { tool: TOOL, unfinished, ..reader.log })
}

/// `None` if the document is something else.
pub fn parse_json(document: &Value) -> Option<BenchLog> {
    let (document, mut reader) = (document.get(TOOL)?, Reader::default());
    let items = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    items(&document["GPU Device list"]).iter().filter_map(Value::as_str).for_each(|line| reader.read_device(line));
    reader.log.error = document["error"].as_str().map(excerpt);
    for case in items(&document["testcases"]) {
        let text = |key: &str| case[key].as_str().unwrap_or_default();
        let name = excerpt(text("name"));
        if text("status") == "Error" || case.get("error").is_some() {
            reader.log.error.get_or_insert_with(|| format!("{name} failed: {}", excerpt(text("error"))));
        } else if text("status") == "Running" {
            reader.log.unfinished.get_or_insert_with(|| name.clone());
        }
        let Some(table) = Table::new(&name, text("bandwidth_description")) else { continue };
        let rows = items(&case["bandwidth_matrix"]);
        // The matrices of a test that prints several are appended to each other, and the last is the one described.
        let height = rows.first().filter(|_| table.rows_are_gpus).map_or(rows.len(), |row| items(row).len());
        for (row, figures) in rows[rows.len().saturating_sub(height)..].iter().enumerate() {
            for (column, figure) in items(figures).iter().enumerate() {
                let figure = plain(figure);
                reader.add(&table, &row.to_string(), &column.to_string(), &figure);
            }
        }
    }
    Some(BenchLog { tool: TOOL, ..reader.log })
}
