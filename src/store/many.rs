//! One statement for many rows, since a statement's round trip costs far more than a row.

use std::fmt::Write;

use super::value::{Args, Parameter, Value};
use super::{Result, Row, Tx};

/// Statements take a power of two of rows, up to this many, so that few different ones are ever prepared.
const MOST_ROWS: usize = 64;

/// A statement with a part that is repeated for each row. Each `?` in that part takes one of the row's values.
pub(crate) struct Many {
    pub start: &'static str,
    pub each: &'static str,
    pub between: &'static str,
    pub end: &'static str,
}

/// One row's parameters.
pub(crate) struct Values(Vec<Value<'static>>);

impl Values {
    pub fn of(args: Args<'_>) -> Self {
        Self(args.iter().map(|arg| arg.to_value().into_owned()).collect())
    }
}

impl Many {
    fn sql(&self, rows: usize) -> String {
        let (mut sql, each) = (String::from(self.start), vec![self.each; rows].join(self.between));
        for (number, part) in each.split('?').enumerate() {
            if number > 0 {
                let _ = write!(sql, "${number}");
            }
            sql += part;
        }
        sql + self.end
    }
}

impl Tx {
    /// Takes the rows in their order, and gives all that the statement returns, in any order.
    pub async fn run_many(&mut self, statement: &Many, mut rows: &[Values]) -> Result<Vec<Row>> {
        let mut returned = Vec::new();
        while let Some(power) = rows.len().min(MOST_ROWS).checked_ilog2() {
            let (now, later) = rows.split_at(1 << power);
            let args: Vec<_> = now.iter().flat_map(|row| &row.0).map(|value| value as &dyn Parameter).collect();
            returned.extend(self.run(&statement.sql(now.len()), &args).await?);
            rows = later;
        }
        Ok(returned)
    }
}
