//! The generators and checks behind the Makefile. It runs in the repository's root.

mod api;
mod bench;
mod chart;
mod links;
mod record;
mod released;
mod rustdoc;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use self::record::Mode;

const USAGE: &str = "usage: xtask api check|write, xtask chart check|write BINARY, xtask bench add|report FILE, xtask released, or xtask links";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let Some(folder) = env::var_os(rustdoc::OUTPUT) {
        return rustdoc::stand_in(&arguments, Path::new(&folder));
    }
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["api", mode] => mode.parse::<Mode>()?.apply(&[api::record()?]),
        ["chart", mode, binary] => mode.parse::<Mode>()?.apply(&chart::records(Path::new(binary))?),
        ["bench", "add", file] => bench::add(Path::new(file)),
        ["bench", "report", file] => bench::report(Path::new(file)),
        ["released"] => released::check(),
        ["links"] => links::check(),
        _ => bail!(USAGE),
    }
}

fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.as_ref().display()))
}

/// The standard output of a command that must succeed.
fn output(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{} failed: {}", command.get_program().display(), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The files in `folder` and below it.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(found)
}
