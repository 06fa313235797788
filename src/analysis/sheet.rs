//! Calls as CSV that is safe to open in a spreadsheet.

use std::borrow::Cow;
use std::io::{self, Write};

use serde_json::Value;

use crate::audit::Row;
use crate::text;

const COLUMNS: [&str; 23] = [
    "id",
    "time",
    "key",
    "peer",
    "upstream",
    "method",
    "tool",
    "class",
    "arguments",
    "masked",
    "shortened",
    "outcome",
    "rule",
    "approval_id",
    "duration_ms",
    "upstream_ms",
    "result_bytes",
    "result_id",
    "error",
    "owner",
    "groups",
    "plan",
    "approved_by",
];

pub struct Sheet<W: Write> {
    writer: csv::Writer<W>,
    rows: u64,
}

impl<W: Write> Sheet<W> {
    pub fn new(out: W) -> io::Result<Self> {
        // Every cell is quoted, so that a spreadsheet which splits on `;` finds no cell inside one.
        let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
        writer.write_record(COLUMNS)?;
        Ok(Self { writer, rows: 0 })
    }

    pub fn add(&mut self, mut row: Row) -> io::Result<()> {
        self.rows += 1;
        let arguments = row.arguments.take();
        let members = serde_json::to_value(&row)?;
        for column in COLUMNS {
            let cell = match (&members[column], &arguments) {
                (_, Some(arguments)) if column == "arguments" => arguments.get().into(),
                (Value::Null, _) => Cow::default(),
                (Value::String(text), _) => text.into(),
                (Value::Array(names), _) => {
                    names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ").into()
                }
                (other, _) => other.to_string().into(),
            };
            self.writer.write_field(inert(&cell))?;
        }
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    /// Says how many calls were written.
    pub fn finish(mut self) -> io::Result<u64> {
        self.writer.flush().map(|()| self.rows)
    }
}

/// Text that no spreadsheet takes for a formula.
fn inert(cell: &str) -> String {
    let cell = text::visible(cell);
    let formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    format!("{}{cell}", if formula { "'" } else { "" })
}
