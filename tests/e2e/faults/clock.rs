//! A wall clock that is one daemon's own.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::{Duration, SystemTime},
};

use tempfile::TempDir;

/// Far longer than any run, so that a time in a log shows how wrong its clock was.
const JUMP: Duration = Duration::from_hours(30 * 24);

pub struct Clock(TempDir);

impl Clock {
    pub fn new() -> Self {
        let clock = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::write(clock.0.path().join("clock.c"), include_str!("clock.c")).unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o", "clock.so", "clock.c", "-ldl"]).current_dir(&clock.0);
        assert!(compile.status().unwrap().success());
        clock.jump(0);
        clock
    }

    /// Puts a process on this clock.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [("LD_PRELOAD", self.0.path().join("clock.so")), ("CLOCK_OFFSET", self.offset())]
    }

    /// Sets it behind, right or ahead, for -1, 0 or 1.
    pub fn jump(&self, direction: i8) {
        let offset = shifted(SystemTime::UNIX_EPOCH, direction);
        File::options().append(true).create(true).open(self.offset()).unwrap().set_modified(offset).unwrap();
    }

    fn offset(&self) -> PathBuf {
        self.0.path().join("offset")
    }
}

fn shifted(time: SystemTime, direction: i8) -> SystemTime {
    match direction {
        ..0 => time - JUMP,
        0 => time,
        1.. => time + JUMP,
    }
}

/// When it really was that a daemon read `time`, given any true time from the same run.
pub fn corrected(time: SystemTime, near: SystemTime) -> SystemTime {
    let distance = |it: &SystemTime| it.duration_since(near).unwrap_or_else(|early| early.duration());
    [-1, 0, 1].map(|direction| shifted(time, direction)).into_iter().min_by_key(distance).unwrap()
}

#[test]
fn a_process_follows_its_clock() {
    let clock = Clock::new();
    for direction in [1, -1, 0] {
        clock.jump(direction);
        let printed = Command::new("date").arg("+%s").envs(clock.variables()).output().unwrap().stdout;
        let seconds = str::from_utf8(&printed).unwrap().trim().parse().unwrap();
        let read = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(corrected(read, SystemTime::now()), shifted(read, -direction));
    }
}
