//! A private OVN: real database servers and ovn-northd, in a temporary folder.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::Daemon;

/// A row's columns as text: a set as its members, a map as its `key=value` pairs, separated by spaces.
pub type Row = BTreeMap<String, String>;

pub struct Central {
    daemons: BTreeMap<String, Daemon>,
    /// The servers of the northbound database.
    members: Vec<String>,
    schemas: PathBuf,
    folder: TempDir,
}

impl Central {
    /// A single northbound server, named `nb`. `None` if OVN is missing, which CI does not allow.
    pub fn start() -> Option<Self> {
        let mut this = Self::prepare(&["nb"])?;
        this.run("ovsdb-tool", &["create", &this.path("nb.db"), &this.schema("nb")]);
        this.start_all();
        Some(this)
    }

    /// A northbound cluster of the servers `nb0`, `nb1` and `nb2`.
    pub fn start_clustered() -> Option<Self> {
        let mut this = Self::prepare(&["nb0", "nb1", "nb2"])?;
        let raft = |name: &str| format!("unix:{}", this.path(&format!("{name}.raft")));
        let file = |name: &str| this.path(&format!("{name}.db"));
        // With the default of a second, a busy machine holds elections of its own accord.
        this.run(
            "ovsdb-tool",
            &["--election-timer=4000", "create-cluster", &file("nb0"), &this.schema("nb"), &raft("nb0")],
        );
        for name in ["nb1", "nb2"] {
            this.run(
                "ovsdb-tool",
                &["join-cluster", &file(name), "OVN_Northbound", &raft(name), &raft("nb0")],
            );
        }
        this.start_all();
        for name in &this.members {
            let member = format!("--db={}", this.address_of(name));
            wait_for(name, || {
                this.try_run("ovn-nbctl", &[&member, "--no-leader-only", "--timeout=5", "show"]).ok()
            });
        }
        Some(this)
    }

    fn prepare(members: &[&str]) -> Option<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let Some(bin) = std::env::split_paths(&path).find(|folder| folder.join("ovn-northd").exists()) else {
            crate::support::netns::skip("ovn-northd is not on PATH; run scripts/setup-ovn.sh");
            return None;
        };
        Some(Self {
            daemons: BTreeMap::new(),
            members: members.iter().map(|&name| name.to_owned()).collect(),
            schemas: bin.join("../share/ovn"),
            // Not TMPDIR, which can be too long for a socket's path.
            folder: tempfile::Builder::new().prefix("ovn-").tempdir_in("/tmp").unwrap(),
        })
    }

    fn start_all(&mut self) {
        self.run("ovsdb-tool", &["create", &self.path("sb.db"), &self.schema("sb")]);
        self.start_server("sb", &[]);
        for name in self.members.clone() {
            self.start_server(&name, &[]);
        }
        self.start_northd();
    }

    pub fn start_server(&mut self, name: &str, options: &[&str]) {
        let socket = self.path(&format!("{name}.sock"));
        let (file, remote) = (self.path(&format!("{name}.db")), format!("--remote=punix:{socket}"));
        self.spawn(name, "ovsdb-server", &[&[&*file, &remote], options].concat());
        wait_for(&socket, || UnixStream::connect(&socket).ok());
    }

    pub fn start_northd(&mut self) {
        let databases =
            [format!("--ovnnb-db={}", self.address()), format!("--ovnsb-db={}", self.address_of("sb"))];
        self.spawn("northd", "ovn-northd", &[&databases[0], &databases[1]]);
    }

    /// Sends SIGKILL to a server, or to `northd`.
    pub fn kill(&mut self, name: &str) {
        self.daemons.remove(name).unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    /// The northbound database's address, or addresses.
    pub fn address(&self) -> String {
        self.members.iter().map(|name| self.address_of(name)).collect::<Vec<_>>().join(",")
    }

    pub fn address_of(&self, server: &str) -> String {
        format!("unix:{}.sock", self.path(server))
    }

    /// Runs ovn-nbctl with the words of `command`. A `+` stands for a space inside a word.
    pub fn nbctl(&self, command: &str) -> String {
        let words: Vec<_> = command.split_whitespace().map(|word| word.replace('+', " ")).collect();
        let database = format!("--db={}", self.address());
        let arguments = [&*database, "--timeout=60"].into_iter().chain(words.iter().map(String::as_str));
        self.run("ovn-nbctl", &arguments.collect::<Vec<_>>())
    }

    /// A northbound table by name, as OVN's own client reads it.
    pub fn rows(&self, table: &str) -> BTreeMap<String, Row> {
        let listing: Value = self.nbctl(&format!("--format=json list {table}")).parse().unwrap();
        let cells = |row: &Value| row.as_array().unwrap().iter().map(text).collect::<Vec<_>>();
        let mut rows = BTreeMap::new();
        for row in listing["data"].as_array().unwrap() {
            let row: Row = cells(&listing["headings"]).into_iter().zip(cells(row)).collect();
            assert_eq!(rows.insert(row["name"].clone(), row), None, "two rows of {table} share a name");
        }
        rows
    }

    pub fn ports(&self) -> BTreeMap<String, Row> {
        self.rows("Logical_Switch_Port")
    }

    /// The MAC and IP address, as far as it has them, of each port that is marked as a pod's.
    pub fn pod_ports(&self) -> BTreeMap<String, String> {
        let addresses = |row: &Row| {
            row[if row["addresses"].contains("dynamic") { "dynamic_addresses" } else { "addresses" }].clone()
        };
        let pods = self.ports().into_iter().filter(|(_, row)| row["external_ids"].contains("pod=true"));
        pods.map(|(name, row)| (name, addresses(&row))).collect()
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        self.try_run(program, arguments).unwrap_or_else(|error| panic!("{program} {arguments:?}: {error}"))
    }

    pub fn try_run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let output = self.command(program).args(arguments).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn spawn(&mut self, name: &str, program: &str, arguments: &[&str]) {
        let mut command = self.command(program);
        command.args(arguments).arg("-vconsole:warn").arg("-vsyslog:off");
        command
            .arg(format!("--unixctl={}.ctl", self.path(name)))
            .arg(format!("--log-file={}.log", self.path(name)));
        self.daemons.insert(name.to_owned(), Daemon::spawn(command));
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .stdin(Stdio::null())
            .envs(["OVS_RUNDIR", "OVN_RUNDIR"].map(|name| (name, self.folder.path())));
        // Either would send ovn-nbctl to the user's own database.
        command.env_remove("OVN_NB_DAEMON").env_remove("OVN_NBCTL_OPTIONS");
        command
    }

    fn schema(&self, database: &str) -> String {
        format!("{}/ovn-{database}.ovsschema", self.schemas.display())
    }
}

/// Polls something outside this process until it gives a value.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "timed out waiting for {what}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn text(cell: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(" ");
    match (cell[0].as_str(), cell[1].as_array()) {
        (Some("set"), Some(members)) => join(members.iter().map(text).collect()),
        (Some("map"), Some(pairs)) => {
            join(pairs.iter().map(|pair| format!("{}={}", text(&pair[0]), text(&pair[1]))).collect())
        }
        (Some("uuid"), _) => text(&cell[1]),
        _ => cell.as_str().map_or_else(|| cell.to_string(), str::to_owned),
    }
}
