//! Gathers the benchmarks' results, and shows them against `benches/targets.json`.

use std::{fmt::Write, fs, io, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::read;

type ById = Map<String, Value>;

/// A result that has a target.
struct Scored<'a> {
    id: &'a str,
    ratio: f64,
    /// How much of the target it uses: 1 is exactly on it.
    used: f64,
    goal: String,
    of: &'a str,
}

/// Adds the results on standard input to those in a file.
pub fn add(file: &Path) -> Result<()> {
    let mut results: ById = serde_json::from_str(&read(file)?)?;
    results.extend(serde_json::from_reader::<_, ById>(io::stdin()).context("the benchmark gave no results")?);
    Ok(fs::write(file, serde_json::to_string_pretty(&results)?)?)
}

/// Prints a table, and writes `chart.svg` beside the file.
pub fn report(file: &Path) -> Result<()> {
    let results: ById = serde_json::from_str(&read(file)?)?;
    let targets: ById = serde_json::from_str(&read("benches/targets.json")?)?;
    let scored: Vec<_> = targets.iter().filter_map(|(id, target)| score(id, &results, target)).collect();
    for Scored { id, ratio, used, goal, of } in &scored {
        let verdict = if *used <= 1.0 { "met" } else { "MISSED" };
        println!("{id:<18}{:<9}{goal:<8}{verdict:<8}{of}", format!("{ratio:.2} x"));
    }
    for (id, result) in results.iter().filter(|(id, _)| !targets.contains_key(*id)) {
        match (result["summary"].as_str(), result["ratio"].as_f64()) {
            (Some(summary), _) => println!("{id:<18}{summary}"),
            (None, ratio) => println!("{id:<18}{:.2} x, no target", ratio.context("a result has no ratio")?),
        }
    }
    Ok(fs::write(file.with_file_name("chart.svg"), chart(&scored)?)?)
}

fn score<'a>(id: &'a str, results: &ById, target: &'a Value) -> Option<Scored<'a>> {
    let ratio_of = |id: &str| results.get(id)?["ratio"].as_f64();
    let ratio = ratio_of(id)? / target["over"].as_str().map_or(Some(1.0), ratio_of)?;
    let (used, goal) = match (target["most"].as_f64(), target["least"].as_f64()) {
        (Some(most), _) => (ratio / most, format!("≤ {most}")),
        (None, least) => (least? / ratio, format!("≥ {}", least?)),
    };
    Some(Scored { id, ratio, used, goal, of: target["of"].as_str()? })
}

fn chart(rows: &[Scored<'_>]) -> Result<String> {
    let (height, mut svg) = (rows.len() * 26 + 56, String::new());
    let font = "font-family='sans-serif' font-size='13'";
    writeln!(svg, "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{height}' {font}>")?;
    writeln!(svg, "<rect width='720' height='{height}' fill='#fff'/>")?;
    writeln!(svg, "<text x='140' y='20' fill='#222'>Share of each target used; shorter is better</text>")?;
    for (row, Scored { id, ratio, used, goal, .. }) in rows.iter().enumerate() {
        let (top, baseline, width) = (row * 26 + 44, row * 26 + 57, (used.min(1.3) * 300.0).round());
        let colour = if *used <= 1.0 { "#2b6cb0" } else { "#c05621" };
        writeln!(svg, "<text x='130' y='{baseline}' text-anchor='end' fill='#222'>{id}</text>")?;
        writeln!(svg, "<rect x='140' y='{top}' width='{width}' height='18' fill='{colour}'/>")?;
        writeln!(svg, "<text x='545' y='{baseline}' fill='#222'>{ratio:.2} x, target {goal}</text>")?;
    }
    writeln!(svg, "<path d='M440 40V{}' stroke='#222' stroke-dasharray='3'/>", height - 12)?;
    writeln!(
        svg,
        "<text x='440' y='36' text-anchor='middle' fill='#555' font-size='11'>target</text>\n</svg>"
    )?;
    Ok(svg)
}
