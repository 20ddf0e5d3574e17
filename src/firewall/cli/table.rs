//! Aligned columns.

use std::fmt;

use crate::support::quote::printable;

/// A longer cell pushes only its own row aside.
const MAX_WIDTH: usize = 80;

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Writes the rows under their header, and then an empty line.
pub fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    for row in &rows {
        let pad =
            |(cell, width): (_, Option<usize>)| format!("{cell:0$}  ", width.unwrap_or(0).min(MAX_WIDTH));
        writeln!(f, "{}", row.iter().zip(widths).map(pad).collect::<String>().trim_end())?;
    }
    writeln!(f)
}
