//! Checks that every relative link in the docs leads to a file, and its anchor to a heading.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{files, read};

pub fn check() -> Result<()> {
    let mut pages = files(Path::new("docs"))?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.extend(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(PathBuf::from));

    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages {
        for (number, line) in prose(&read(&page)?) {
            for target in targets(line).filter(|target| !target.contains("://")) {
                checked += 1;
                if !resolves(&page, target) {
                    broken.push(format!("{}:{number}: {target}", page.display()));
                }
            }
        }
    }
    ensure!(checked > 0, "the docs have no links");
    ensure!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    Ok(())
}

/// The numbered lines that are outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut is_code = false;
    (1..).zip(page.lines()).filter(move |(_, line)| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    })
}

fn targets(line: &str) -> impl Iterator<Item = &str> {
    let outside_code = line.split('`').step_by(2);
    outside_code.flat_map(|text| text.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0))
}

fn resolves(page: &Path, target: &str) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = if path.is_empty() { page.to_owned() } else { page.with_file_name(path) };
    if anchor.is_empty() {
        return file.exists();
    }
    read(file).is_ok_and(|text| prose(&text).any(|(_, line)| anchor_of(line).is_some_and(|it| it == anchor)))
}

/// The anchor that GitHub gives a heading.
fn anchor_of(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    Some(title.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect())
}
