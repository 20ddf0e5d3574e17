//! The last confirmed rules, in a file on the host. Pins do not survive a reboot, and this does.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::firewall::wire::Checkpoint;

const VERSION: u32 = 1;
/// Several times what the largest rules come to.
const MAX_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    /// A disk that was copied to another machine must not bring its rules along.
    node: String,
    /// Of the rules, to notice damage that is still valid JSON.
    digest: String,
    #[serde(rename = "intent")]
    checkpoint: Checkpoint,
}

#[derive(Clone, Debug)]
pub struct SavedRules {
    folder: PathBuf,
}

impl SavedRules {
    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("rules.json")
    }

    fn exists(&self) -> bool {
        self.path().exists()
    }

    pub fn read(&self, node: &str) -> Result<Option<Checkpoint>> {
        let read = || {
            let mut json = Vec::new();
            match File::open(self.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened?.take(MAX_BYTES + 1).read_to_end(&mut json)?,
            };
            ensure!(json.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
            parse(&json, node).map(Some)
        };
        read().with_context(|| format!("ignored the saved rules in {}", self.path().display()))
    }

    /// Replaces the file in one step, so that a crash or a power cut leaves the old rules or the new.
    pub fn write(&self, node: &str, checkpoint: &Checkpoint) -> Result<()> {
        let write = || -> io::Result<()> {
            let contents = Contents {
                version: VERSION,
                node: node.into(),
                digest: checkpoint.rules.digest(),
                checkpoint: checkpoint.clone(),
            };
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let draft = self.path().with_extension("new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(&contents)?)?;
            file.sync_all()?;
            fs::rename(draft, self.path())?;
            File::open(&self.folder)?.sync_all()
        };
        write().with_context(|| format!("cannot save the rules for a reboot in {}", self.path().display()))
    }

    pub fn remove(&self) -> Result<()> {
        // A read-only folder refuses even to remove what it lacks.
        if !self.exists() {
            return Ok(());
        }
        (fs::remove_file(self.path()).and_then(|()| File::open(&self.folder)?.sync_all()))
            .with_context(|| format!("cannot remove the saved rules in {}", self.path().display()))
    }
}

/// The file, for an agent that saves at every sync. It writes only what is new, and a failure stops nothing.
pub struct SavedCheckpoint {
    file: SavedRules,
    node: Arc<str>,
    /// What the file holds.
    contents: Option<Checkpoint>,
    /// How the last use of the file failed. It is tried again and again, and told once.
    error: Option<String>,
    warning: Option<String>,
}

impl SavedCheckpoint {
    pub fn new(file: SavedRules, node: Arc<str>) -> Self {
        Self { file, node, contents: None, error: None, warning: None }
    }

    pub fn load(&mut self) -> Option<Checkpoint> {
        self.contents = self.check(self.file.read(&self.node)).flatten();
        self.contents.clone()
    }

    pub fn save(&mut self, checkpoint: Checkpoint) {
        if self.contents.as_ref() != Some(&checkpoint) || !self.file.exists() {
            self.contents = self.check(self.file.write(&self.node, &checkpoint)).map(|()| checkpoint);
        }
    }

    pub fn remove(&mut self) {
        self.contents = None;
        self.check(self.file.remove());
    }

    /// A failure that has been logged, and is yet to become an Event.
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(new) = error.clone().filter(|_| error != self.error) {
            tracing::warn!("{new}");
            self.warning = Some(new);
        }
        self.error = error;
        result.ok()
    }
}

fn parse(json: &[u8], node: &str) -> Result<Checkpoint> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let Header { version } = serde_json::from_slice(json).context("it is damaged")?;
    ensure!(version == VERSION, "its format is version {version}, and this agent reads version {VERSION}");
    let contents: Contents = serde_json::from_slice(json).context("it is damaged")?;
    ensure!(
        contents.digest == contents.checkpoint.rules.digest(),
        "it is damaged: the rules do not match their digest"
    );
    ensure!(contents.node == node, "it was saved by node {:?}", contents.node);
    Ok(contents.checkpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it. Every later one must read it.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"node":"n","digest":"45ef1fc5dd982c69274e8ea5c0748dc5","#,
        r#""intent":{"rules":{"eth0":[{"cidrs":["0.0.0.0/0"],"rules":"#,
        r#"{"enforced":[{"order":7,"match":{"ports":["tcp",{"first":80,"last":89}]},"action":"Deny","policy":"web","#,
        r#""audit":false,"allowReplies":true}],"audit":[],"inherited":false}}]},"rolledBack":"0123"}}"#,
    );

    #[test]
    fn the_format_is_read_and_written_as_it_was_released() {
        let folder = tempfile::tempdir().unwrap();
        let saved = SavedRules::in_folder(&folder.path().join("missing"));
        assert_eq!(saved.read("n").unwrap(), None);
        saved.write("n", &parse(VERSION_1.as_bytes(), "n").unwrap()).unwrap();
        assert_eq!(fs::read_to_string(saved.path()).unwrap(), VERSION_1);
        saved.remove().unwrap();
        assert_eq!(saved.read("n").unwrap(), None);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let saved = SavedRules::in_folder(folder.path());
        std::os::unix::fs::symlink("/dev/zero", saved.path()).unwrap();
        assert!(format!("{:#}", saved.read("n").unwrap_err()).ends_with("it is larger than 32 MiB"));
    }

    #[test]
    fn a_file_that_cannot_be_trusted_is_refused_with_the_reason() {
        let cases = [
            (String::new(), "it is damaged"),
            (VERSION_1[..100].to_owned(), "it is damaged"),
            (VERSION_1.replace(":89", ":88"), "do not match their digest"),
            (VERSION_1.replace(":89", ":79"), "ends before it starts"),
            (VERSION_1.replace(r#""version":1"#, r#""version":2"#), "its format is version 2"),
            (VERSION_1.replace(r#""n""#, r#""other""#), "saved by node \"other\""),
        ];
        for (json, reason) in cases {
            let error = format!("{:#}", parse(json.as_bytes(), "n").unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
