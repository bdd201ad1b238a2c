//! A switch in a folder of its own, and the commands that are run against it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use matip_lab::process::SwitchProcess;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cost::Cost;
use crate::peers::{Sender, TIMEOUT};

pub struct Hub<'a> {
    matip: &'a Path,
    pub switch: SwitchProcess,
    folder: TempDir,
}

pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

impl<'a> Hub<'a> {
    pub fn start(matip: &'a Path, config: &str) -> Result<Hub<'a>> {
        Hub::start_in(scratch()?, matip, config)
    }

    /// For a configuration that names files in its `folder`.
    pub fn start_in(folder: TempDir, matip: &'a Path, config: &str) -> Result<Hub<'a>> {
        Ok(Hub { matip, switch: SwitchProcess::start(matip, config, folder.path(), None)?, folder })
    }

    pub fn address(&self) -> SocketAddr {
        self.switch.address()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn time(&self, work: impl FnOnce() -> Result<u64>) -> Result<Cost> {
        Cost::of(std::slice::from_ref(&self.switch), work)
    }

    /// Runs `matip` in the switch's folder, for so many `units` of work. Returns its cost and its standard output.
    pub fn run(&self, arguments: &str, units: u64) -> Result<(Cost, Vec<u8>)> {
        let (mut command, mut printed) = (Command::new(self.matip), Vec::new());
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        let cost = self.time(|| {
            let output = command.output()?;
            ensure!(output.status.success(), "{arguments:.80}: {}", String::from_utf8_lossy(&output.stderr));
            printed = output.stdout;
            Ok(units)
        })?;
        Ok((cost, printed))
    }

    /// Like [`Hub::run`], with `--json`.
    pub fn ask(&self, arguments: &str, units: u64) -> Result<(Cost, Value)> {
        let (cost, output) = self.run(&format!("{arguments} --json"), units)?;
        Ok((cost, serde_json::from_slice(&output)?))
    }

    /// Adds so many messages, numbered from 0, to the queue of a link that is down.
    pub fn fill(&self, link: &str, count: u64) -> Result<()> {
        let mut sender = Sender::open(self.address(), "AA", link)?;
        while sender.sent < count {
            sender.burst()?;
        }
        sender.await_window(0)
    }

    /// Waits until the journal has the outcome of all that was queued for a link.
    pub fn await_empty(&self, link: &str) -> Result<()> {
        let (list, deadline) = (format!("queue list --link {link} --limit 1"), Instant::now() + TIMEOUT);
        while self.ask(&list, 1)?.1["messages"] != json!([]) {
            ensure!(Instant::now() < deadline, "the queue of {link} does not empty");
        }
        Ok(())
    }
}
