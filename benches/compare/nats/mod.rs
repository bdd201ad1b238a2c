//! nats-server as a subject, with and without JetStream.

mod protocol;
mod subjects;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use matip_lab::bed::Side;
use matip_lab::bench::figures::Trial;
use matip_lab::bench::load::{self, Server};
use matip_lab::bench::protocol::Protocol;
use matip_lab::bench::site::TrialSite;
use matip_lab::bench::{RunConfig, Subject};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::protocol::{CONNECT, Client};
use self::subjects::SessionSubjects;

/// Makes Go collect garbage an eighth as often as by default. That costs memory, which is not compared.
const GOGC: &str = "800";
const ROUTE_PORT: u16 = 6222;

pub struct Nats {
    /// The replicas of the one JetStream stream, each on a server of its own. Zero turns JetStream off.
    pub replicas: u16,
}

/// Finds nats-server. Debian installs it in /usr/sbin, which not every PATH has.
fn program() -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join("nats-server"))
        .find(|path| path.is_file())
        .context("nats-server is missing; run `apt-get install nats-server`, or leave it out with --subjects")
}

/// Returns a version such as "nats-server v2.9.10".
pub fn version() -> Result<String> {
    let output = Command::new(program()?).arg("--version").output().context("cannot run nats-server")?;
    ensure!(output.status.success(), "`nats-server --version` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim().replace(':', ""))
}

impl Subject for Nats {
    fn name(&self) -> String {
        ["nats", "jetstream", "jetstream-cluster"][usize::from(self.replicas.min(2))].to_owned()
    }

    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        let side = site.server_side().context("nats-server runs on the test bed only")?;
        let servers = (0..self.replicas.max(1)).map(|number| self.start(number, site, side, config));
        let mut servers = servers.collect::<Result<Vec<_>>>()?;
        let mut prepare = || {
            let connections = servers.iter_mut().map(|server| server.connect(config.timeout));
            let connections = connections.collect::<Result<Vec<_>>>()?;
            match self.replicas {
                0 => Ok(0),
                replicas => create_stream(&connections[0], replicas, config.timeout),
            }
        };
        let leader = side.run(&mut prepare).with_context(|| {
            let log = site.folder().and_then(|folder| Ok(fs::read_to_string(folder.join("0.log"))?));
            format!("nats-server did not start. Its log:\n{}", log.unwrap_or_default())
        })?;
        load::drive(site, config, &mut servers[leader])
    }
}

impl Nats {
    fn start(&self, number: u16, site: &TrialSite, side: &Side, config: &RunConfig) -> Result<RunningServer> {
        let (folder, address) =
            (site.folder()?, SocketAddr::new(site.server.ip(), site.server.port() + number));
        let (mut command, mut cores) = (side.command(program()?), config.server_cores.clone());
        command.args(["--addr", &address.ip().to_string(), "--port", &address.port().to_string()]);
        if self.replicas > 0 {
            command.args(["--jetstream", "--store_dir"]).arg(folder.join(number.to_string()));
        }
        if self.replicas > 1 {
            let route = |number| format!("nats://127.0.0.1:{}", ROUTE_PORT + number);
            let routes: Vec<_> = (0..self.replicas).filter(|&other| other != number).map(route).collect();
            command.args(["--name", &number.to_string(), "--cluster_name", "bench"]);
            command.args(["--cluster", &route(number), "--routes", &routes.join(",")]);
            // Our cluster uses the generator's cores too.
            cores.extend(&config.generator_cores);
        }
        command.env("GOMAXPROCS", cores.len().to_string()).env("GOGC", GOGC);
        let log = File::create(folder.join(format!("{number}.log")))?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        Ok(RunningServer {
            child: spawn_on(&cores, &mut command).context("cannot run nats-server")?,
            address,
            sessions: subjects::assign(&config.workload),
            window: (self.replicas > 0).then_some(config.workload.window),
        })
    }
}

/// Spawns `command` on `cores`. A child and all its threads inherit the CPU affinity of the calling thread.
fn spawn_on(cores: &[usize], command: &mut Command) -> Result<Child> {
    let (own, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    cores.iter().for_each(|&core| chosen.set(core));
    sched_setaffinity(None, &chosen)?;
    let child = command.spawn();
    sched_setaffinity(None, &own)?;
    Ok(child?)
}

/// A running nats-server. Dropping it kills the process.
struct RunningServer {
    child: Child,
    address: SocketAddr,
    sessions: Vec<SessionSubjects>,
    /// The window of unacknowledged messages. None without JetStream.
    window: Option<u32>,
}

impl RunningServer {
    /// Connects as soon as the server listens.
    fn connect(&mut self, timeout: Duration) -> Result<TcpStream> {
        let deadline = Instant::now() + timeout;
        let connection = loop {
            match (TcpStream::connect(self.address), self.child.try_wait()?) {
                (_, Some(status)) => bail!("it ended with {status}"),
                (Ok(connection), None) => break connection,
                (Err(error), None) => ensure!(Instant::now() < deadline, "it does not listen: {error}"),
            }
            thread::sleep(Duration::from_millis(5));
        };
        connection.set_read_timeout(Some(Duration::from_millis(500)))?;
        Ok(connection)
    }
}

/// Creates a stream that captures every message's subject. Receivers subscribe directly, which spares the server a
/// consumer. Returns the number of the stream's leader, where publishing is fastest.
fn create_stream(mut connection: &TcpStream, replicas: u16, timeout: Duration) -> Result<usize> {
    let stream = format!(r#"{{"name":"B","subjects":["m.*"],"storage":"file","num_replicas":{replicas}}}"#);
    let (deadline, mut lines) = (Instant::now() + 3 * timeout, BufReader::new(connection).lines());
    write!(connection, "{CONNECT}SUB made 1\r\n")?;
    // Until the servers have elected a leader, the request is refused or goes unanswered.
    loop {
        write!(connection, "PUB $JS.API.STREAM.CREATE.B made {}\r\n{stream}\r\n", stream.len())?;
        let line =
            lines.by_ref().map_while(Result::ok).find(|line| line.starts_with('{')).unwrap_or_default();
        let answer: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let leader = if replicas == 1 { Some("0") } else { answer["cluster"]["leader"].as_str() };
        if let Some(leader) = leader.filter(|_| answer["config"]["num_replicas"] == replicas) {
            return Ok(leader.parse()?);
        }
        ensure!(Instant::now() < deadline, "JetStream did not make the stream: {line}");
        thread::sleep(Duration::from_millis(100));
    }
}

impl Server for RunningServer {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn protocol(&self, session: u32) -> Box<dyn Protocol> {
        Box::new(Client::new(session, &self.sessions[session as usize], self.window))
    }

    fn writes_envelopes(&self) -> bool {
        false
    }

    fn pid(&self) -> Option<u32> {
        Some(self.child.id())
    }
}

impl Drop for RunningServer {
    fn drop(&mut self) {
        // These calls fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
