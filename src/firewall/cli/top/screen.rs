//! What `top` prints.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Serialize;

use super::tally::{Count, Counts, Tally};
use crate::{firewall::cli::table::table, support::quote::printable};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Screen<'a> {
    seconds: u64,
    #[serde(flatten)]
    total: Count,
    sampled: u64,
    sources: Vec<Row>,
    ports: Vec<Row>,
    rules: Vec<Row>,
    nodes: Vec<Row>,
    #[serde(flatten)]
    attendance: Option<&'a Attendance>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    count: Count,
}

/// Which of the nodes that were asked are counted.
#[derive(Default, Serialize)]
pub struct Attendance {
    pub asked: usize,
    pub answering: usize,
    pub errors: BTreeMap<Arc<str>, String>,
}

impl<'a> Screen<'a> {
    pub fn new(tally: &Tally, seconds: u64, rows: usize, attendance: Option<&'a Attendance>) -> Self {
        let top =
            |counts: &Counts| counts.top(rows).into_iter().map(|(name, count)| Row { name, count }).collect();
        Self {
            seconds,
            total: tally.rules.total(),
            sampled: tally.sampled,
            sources: top(&tally.sources),
            ports: top(&tally.ports),
            rules: top(&tally.rules),
            nodes: top(&tally.nodes),
            attendance,
        }
    }
}

impl fmt::Display for Screen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// More would push the tables off the screen.
        const ERRORS_SHOWN: usize = 5;

        let Count { dropped, audited } = self.total;
        write!(f, "Last {} s", self.seconds)?;
        if let Some(Attendance { asked, answering, .. }) = self.attendance {
            write!(f, " on {answering} of {asked} nodes")?;
        }
        writeln!(f, ": {dropped} dropped, {audited} would be dropped.")?;
        if self.sampled < self.total.sum() {
            writeln!(f, "Sources and ports are from a sample of {}.", self.sampled)?;
        }
        if let Some(Attendance { errors, .. }) = self.attendance {
            for (node, error) in errors.iter().take(ERRORS_SHOWN) {
                writeln!(f, "{}", printable(&format!("{node}: {error}")))?;
            }
            if errors.len() > ERRORS_SHOWN {
                writeln!(
                    f,
                    "{} more do not answer; `status --all-nodes` names them.",
                    errors.len() - ERRORS_SHOWN
                )?;
            }
        }
        writeln!(f)?;
        let tables =
            [("SOURCE", &self.sources), ("PORT", &self.ports), ("RULE", &self.rules), ("NODE", &self.nodes)];
        for (title, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            let cells = |Row { name, count }: &Row| {
                [name.clone(), count.dropped.to_string(), count.audited.to_string()]
            };
            table(f, [title, "DROPPED", "WOULD DROP"], rows.iter().map(cells))?;
        }
        Ok(())
    }
}
