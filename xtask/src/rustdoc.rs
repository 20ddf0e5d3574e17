//! Documents the workspace as JSON, and fails on any warning in the docs.
//!
//! `cargo doc` would compile every dependency a second time, as metadata. `cargo test --doc` gives rustdoc the ones
//! that the tests have built. So that is what runs, with this program in rustdoc's place to turn each test run into a
//! documentation run.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::output;

/// Where the JSON goes. It is set only while this program stands in for rustdoc.
pub const OUTPUT: &str = "XTASK_RUSTDOC_OUTPUT";

/// Returns the folder that has a JSON file for each library.
pub fn document() -> Result<PathBuf> {
    let this = env::current_exe()?;
    let folder = this.with_file_name("rustdoc-json");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let mut cargo = Command::new("cargo");
    // Build scripts can depend on the variables that `cargo run` has set, and would run again.
    let is_from_cargo_run =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_from_cargo_run)) {
        cargo.env_remove(name);
    }
    cargo.args(["test", "--quiet", "--locked", "--workspace", "--doc"]);
    output(cargo.env("RUSTDOC", &this).env(OUTPUT, &folder))?;
    Ok(folder)
}

pub fn stand_in(arguments: &[String], folder: &Path) -> Result<()> {
    let mut rustdoc = Command::new("rustdoc");
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            // JSON is unstable. If Cargo saw the variable that allows it, it would rebuild every dependency.
            "--test" => {
                rustdoc.env("RUSTC_BOOTSTRAP", "1");
                rustdoc
                    .args(["-Dwarnings", "-Zunstable-options", "--output-format=json", "--out-dir"])
                    .arg(folder);
            }
            "--test-args" | "--test-run-directory" => _ = arguments.next(),
            _ => _ = rustdoc.arg(argument),
        }
    }
    print!("{}", output(&mut rustdoc)?);
    Ok(())
}
