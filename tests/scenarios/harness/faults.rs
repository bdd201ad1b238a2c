//! Faults that a test injects into a running switch. Each lasts until its guard is dropped.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::Hub;
use crate::privileged;

pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

pub struct HungDisk(Child);

impl Drop for HungDisk {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Hub<'_> {
    /// The IDs of the switch's threads that have this name.
    pub fn threads(&self, name: &str) -> Vec<i32> {
        let all = fs::read_dir(format!("/proc/{}/task", self.switch().pid())).unwrap().map(Result::unwrap);
        let named =
            all.filter(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|own| own.trim() == name));
        named.map(|thread| thread.file_name().to_str().unwrap().parse().unwrap()).collect()
    }

    pub fn freeze(&self) -> Frozen {
        let process = Pid::from_raw(self.switch().pid() as i32).unwrap();
        kill_process(process, Signal::STOP).unwrap();
        Frozen(process)
    }

    /// Makes the journal's next sync hang. Returns `None` if strace cannot do that on this host.
    pub fn hang_disk(&self) -> Option<HungDisk> {
        self.delay_syncs("60s")
    }

    /// Makes each of the journal's syncs take `delay` longer.
    pub fn delay_syncs(&self, delay: &str) -> Option<HungDisk> {
        let mut strace = Command::new("strace");
        strace.args(["-o", "/dev/null", "-e", "trace=fdatasync", "-e"]);
        strace.arg(format!("inject=fdatasync:delay_enter={delay}"));
        strace.args(["-p", &self.threads("journal")[0].to_string()]).stderr(Stdio::piped());
        let mut hung = HungDisk(strace.spawn().ok().or_else(|| privileged::skip("no strace"))?);
        let first = BufReader::new(hung.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        if first.contains("attached") { Some(hung) } else { privileged::skip(&first) }
    }
}
