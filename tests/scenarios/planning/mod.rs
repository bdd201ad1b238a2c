//! `matip plan` and the reports, through the real binary. Every expected figure was worked out by hand.

mod calibration;
mod long_files;
mod profiles;
mod quick;
mod reports;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::output;

/// A folder to run the commands in.
struct WorkDir(TempDir);

impl WorkDir {
    fn new() -> WorkDir {
        WorkDir(TempDir::new().unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_matip-under-test"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    #[track_caller]
    fn plan(&self, options: &str) -> Value {
        serde_json::from_str(&self.run(&format!("plan --json {options}"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, cause: &str) {
        let output = self.command(line).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && error.contains(cause), "{line}: {error}");
        assert!(output.stdout.is_empty(), "{line}");
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    let value = value.as_f64().unwrap_or_else(|| panic!("{value} is not {expected}"));
    assert!((value - expected).abs() <= 1e-3 * expected.abs(), "{value} is not {expected}");
}

#[track_caller]
fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "{value} lacks {words:?}");
}

/// Finds the entry of a list whose `key` is `name`.
#[track_caller]
fn entry<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry[key] == name);
    found.unwrap_or_else(|| panic!("{list} lacks {name:?}"))
}
