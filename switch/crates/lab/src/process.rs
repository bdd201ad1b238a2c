//! Runs `matip serve` as a child process and reads its reports, for the demo, the benchmarks and the tests.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use matip_server::runtime::report::{Listener, SwitchReport};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bed::Side;

/// How long a report may take. It covers a clean stop, which waits ten seconds for silent peers.
const REPORT_WITHIN: Duration = Duration::from_secs(60);
/// How many of the log's last lines an error shows.
const LOG_LINES_SHOWN: usize = 60;

/// A running switch. Dropping it kills the process.
pub struct SwitchProcess {
    pub ready: Ready,
    child: Child,
    /// Lines of standard output. A thread reads them, so that a wait for one can time out.
    lines: Receiver<String>,
    log_path: PathBuf,
}

/// What the switch prints once it is ready to serve.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Ready {
    /// The URL of its HTTP server.
    pub admin: String,
    pub listeners: Vec<Listener>,
}

impl SwitchProcess {
    /// Writes `config` to `matip.toml` in `folder`, starts `program` on it, inside `side` if one is given, and waits
    /// until it serves. The log goes to `matip.log` there. The calling thread must outlive the switch.
    ///
    /// Without an `[admin]` table the switch gets a free port, which leaves the default port to a real switch.
    pub fn start(program: &Path, config: &str, folder: &Path, side: Option<&Side>) -> Result<Self> {
        let command = side.map_or_else(|| Command::new(program), |side| side.command(program));
        Self::start_with(command, config, folder)
    }

    /// Like [`Self::start`], for a `command` that ends in the path of `matip`, such as a profiler's.
    pub fn start_with(mut command: Command, config: &str, folder: &Path) -> Result<Self> {
        let admin = if config.contains("[admin]") { "" } else { "\n[admin]\naddress = '127.0.0.1:0'\n" };
        let (config_path, log_path) = (folder.join("matip.toml"), folder.join("matip.log"));
        let unwritable = |path: &Path| format!("cannot write {}", path.display());
        fs::write(&config_path, format!("{config}{admin}")).with_context(|| unwritable(&config_path))?;
        let log = File::create(&log_path).with_context(|| unwritable(&log_path))?;
        command.args(["serve", "--json", "--config"]).arg(&config_path);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let output = BufReader::new(child.stdout.take().expect("standard output is a pipe"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut switch = Self { ready: Ready::default(), child, lines, log_path };
        switch.ready = switch.next_event("ready")?;
        Ok(switch)
    }

    /// The address of the switch's first listener.
    pub fn address(&self) -> SocketAddr {
        self.ready.listeners[0].address
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything logged so far.
    pub fn log(&self) -> String {
        match fs::read(&self.log_path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log_path.display()),
        }
    }

    /// Asks for the counters as they are now.
    pub fn report(&mut self) -> Result<SwitchReport> {
        self.signal(Signal::USR1)?;
        self.next_event("counters")
    }

    /// Sends SIGTERM and returns at once. Call [`Self::wait`] next.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// Waits for a switch that was told to stop, checks its exit status, and gives its last counters.
    pub fn wait(&mut self) -> Result<SwitchReport> {
        let report = self.next_event("stopped")?;
        let status = self.child.wait()?;
        if status.success() { Ok(report) } else { Err(self.failure(&format!("ended with {status}"))) }
    }

    /// Stops the switch cleanly, and gives its last counters.
    pub fn stop(&mut self) -> Result<SwitchReport> {
        self.terminate()?;
        self.wait()
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once a child has been waited for, its ID may belong to another process.
        match self.child.try_wait()? {
            None => Ok(kill_process(Pid::from_child(&self.child), signal)?),
            Some(status) => Err(self.failure(&format!("has ended with {status}"))),
        }
    }

    /// Skips to the next line that reports `event`.
    fn next_event<T: DeserializeOwned>(&mut self, event: &str) -> Result<T> {
        loop {
            let line = match self.lines.recv_timeout(REPORT_WITHIN) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(self.failure(&format!("did not report `{event}` within {REPORT_WITHIN:?}")));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.child.wait()?;
                    return Err(self.failure(&format!("ended with {status} before it reported `{event}`")));
                }
            };
            let unreadable = || format!("cannot read this report of the switch: {line}");
            let report: serde_json::Value = serde_json::from_str(&line).with_context(unreadable)?;
            if report["event"] == event {
                return serde_json::from_value(report).with_context(unreadable);
            }
        }
    }

    fn failure(&self, what: &str) -> Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        anyhow!("the switch {what}. Its log ends:\n{end}")
    }
}

impl Drop for SwitchProcess {
    fn drop(&mut self) {
        // These calls fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
