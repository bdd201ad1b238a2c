//! nats-server as a subject, with and without JetStream.

mod protocol;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use matip_switch::lab::bench::figures::Trial;
use matip_switch::lab::bench::load::{self, Server};
use matip_switch::lab::bench::protocol::Protocol;
use matip_switch::lab::bench::site::Site;
use matip_switch::lab::bench::{Plan, Subject};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::protocol::{CONNECT, Client};

/// Go collects garbage an eighth as often as by default, for memory that nothing here counts.
const GOGC: &str = "800";
/// It captures every session's subject. Receivers subscribe directly, which spares the server a consumer.
const STREAM: &str = r#"{"name":"B","subjects":["m.*"],"storage":"file","num_replicas":1}"#;

pub struct Nats {
    pub jetstream: bool,
}

/// Debian puts it in a folder that not every PATH has.
fn program() -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join("nats-server"))
        .find(|path| path.is_file())
        .context("nats-server is missing; run `apt-get install nats-server`, or leave it out with --subjects")
}

/// Such as "nats-server v2.9.10".
pub fn version() -> Result<String> {
    let output = Command::new(program()?).arg("--version").output().context("cannot run nats-server")?;
    ensure!(output.status.success(), "`nats-server --version` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim().replace(':', ""))
}

impl Subject for Nats {
    fn name(&self) -> String {
        if self.jetstream { "jetstream" } else { "nats" }.to_owned()
    }

    fn trial(&self, site: &Site, plan: &Plan) -> Result<Trial> {
        let side = site.server_side().context("nats-server runs on the test bed only")?;
        let (folder, address) = (site.folder()?, site.server);
        let log = folder.join("nats.log");
        let mut command = side.command(program()?);
        command.args(["--addr", &address.ip().to_string(), "--port", &address.port().to_string()]);
        if self.jetstream {
            command.args(["--jetstream", "--store_dir"]).arg(folder);
        }
        command.env("GOMAXPROCS", plan.server_cores.len().to_string()).env("GOGC", GOGC);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut server = Running {
            child: spawn_on(&plan.server_cores, &mut command).context("cannot run nats-server")?,
            address,
            message_bytes: plan.workload.message_bytes,
            window: self.jetstream.then_some(plan.workload.window),
        };
        side.run(|| server.prepare(plan.patience)).with_context(|| {
            format!("nats-server did not start. Its log:\n{}", fs::read_to_string(&log).unwrap_or_default())
        })?;
        load::drive(site, plan, &mut server)
    }
}

/// A child inherits its CPUs from the calling thread, and passes them on to every thread of its own.
fn spawn_on(cores: &[usize], command: &mut Command) -> Result<Child> {
    let (own, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    cores.iter().for_each(|&core| chosen.set(core));
    sched_setaffinity(None, &chosen)?;
    let child = command.spawn();
    sched_setaffinity(None, &own)?;
    Ok(child?)
}

/// Dropping it kills the process.
struct Running {
    child: Child,
    address: SocketAddr,
    message_bytes: usize,
    /// With JetStream.
    window: Option<u32>,
}

impl Running {
    /// Waits until it listens, and makes the stream if one is needed.
    fn prepare(&mut self, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let connection = loop {
            match (TcpStream::connect(self.address), self.child.try_wait()?) {
                (_, Some(status)) => bail!("it ended with {status}"),
                (Ok(connection), None) => break connection,
                (Err(error), None) => ensure!(Instant::now() < deadline, "it does not listen: {error}"),
            }
            thread::sleep(Duration::from_millis(5));
        };
        connection.set_read_timeout(Some(patience))?;
        if self.window.is_some() { create_stream(&connection) } else { Ok(()) }
    }
}

fn create_stream(mut connection: &TcpStream) -> Result<()> {
    let size = STREAM.len();
    write!(connection, "{CONNECT}SUB made 1\r\nPUB $JS.API.STREAM.CREATE.B made {size}\r\n{STREAM}\r\n")?;
    for line in BufReader::new(connection).lines() {
        let line = line.context("JetStream does not answer")?;
        if line.starts_with('{') {
            let answer: serde_json::Value = serde_json::from_str(&line)?;
            ensure!(answer["config"]["storage"] == "file", "JetStream did not make the stream: {line}");
            return Ok(());
        }
    }
    bail!("it hung up")
}

impl Server for Running {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn protocol(&self, session: u32) -> Box<dyn Protocol> {
        Box::new(Client::new(session, self.message_bytes, self.window))
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
