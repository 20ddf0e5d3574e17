//! Generated files that are committed, so that a change to them shows in review.

use std::{collections::HashSet, fs, str::FromStr};

use anyhow::{Context, Result, bail, ensure};

pub struct Record {
    pub path: String,
    pub text: String,
}

impl Record {
    pub fn of_lines(path: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self { path: path.to_owned(), text: lines.into_iter().map(|line| line + "\n").collect() }
    }

    /// Prints the lines that only one of the file and the record has.
    fn is_current(&self) -> bool {
        let committed = fs::read_to_string(&self.path).unwrap_or_default();
        for (sign, text, other) in [('-', &committed, &self.text), ('+', &self.text, &committed)] {
            let other: HashSet<_> = other.lines().collect();
            text.lines().filter(|line| !other.contains(line)).for_each(|line| eprintln!("{sign} {line}"));
        }
        committed == self.text
    }
}

#[derive(Clone, Copy)]
pub enum Mode {
    Check,
    Write,
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "check" => Ok(Self::Check),
            "write" => Ok(Self::Write),
            _ => bail!("expected check or write, not {text}"),
        }
    }
}

impl Mode {
    pub fn apply(self, records: &[Record]) -> Result<()> {
        match self {
            Self::Write => records.iter().try_for_each(|Record { path, text }| {
                fs::write(path, text).with_context(|| format!("cannot write {path}"))
            }),
            Self::Check => {
                let stale: Vec<_> =
                    records.iter().filter(|it| !it.is_current()).map(|it| &*it.path).collect();
                ensure!(stale.is_empty(), "run `make snapshots` to renew {}", stale.join(", "));
                Ok(())
            }
        }
    }
}
