//! `matip bench`: measures this switch on the test bed, or any switch on another host.

mod given;
mod job;
mod profile;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::error::ErrorKind;
use ipnet::IpNet;
use matip_common::limits::WORKERS;
use matip_config::{Period, Transport};
use matip_lab::bed::{Bed, NapiMode};
use matip_lab::bench::figures::TrialHost;
use matip_lab::bench::reflect::Reflector;
use matip_lab::bench::reflect::mirror::Mirror;
use matip_lab::bench::site::{Location, SocketKind, TrialSite};
use matip_lab::bench::sweep::parameter::SweepSpec;
use matip_lab::bench::switch::{LocalSwitch, RemoteSwitch, SwitchSettings};
use matip_lab::bench::workload::{Preset, Workload};
use matip_lab::bench::{self, RunConfig, Subject};
use matip_lab::plan::calibration;
use matip_lab::plan::costs::Costs;
use matip_lab::report::{self, ReportFiles, Results, terminal};
use serde::Serialize;
use tracing::{info, warn};

use self::given::GivenOptions;
use self::profile::ProfileArgs;
use super::print;
use super::session::{parse_timeout, resolve};

#[derive(clap::Args)]
pub struct Args {
    // This comes first, since clap removes each option from its matches as it fills a field.
    #[command(flatten)]
    given: GivenOptions,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write an HTML report, with a .csv and a .json beside it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["print_config", "listen"])]
    report: Option<PathBuf>,
    /// Measure what a message costs this host, in under a minute; `matip plan --bench` reads the JSON
    #[arg(long, conflicts_with_all = ["TrafficArgs", "TwoHostArgs", "profile", "rate", "max_p99", "reflect", "sweep"])]
    calibrate: bool,
    #[command(flatten, next_help_heading = "Traffic")]
    traffic: TrafficArgs,
    #[command(flatten, next_help_heading = "A traffic profile")]
    playing: ProfileArgs,
    #[command(flatten, next_help_heading = "Method")]
    method: MethodArgs,
    #[command(flatten, next_help_heading = "On this host")]
    local: LocalArgs,
    #[command(flatten, next_help_heading = "Between two hosts")]
    hosts: TwoHostArgs,
}

#[derive(clap::Args)]
struct TrafficArgs {
    /// The kind of traffic
    #[arg(long, value_name = "NAME", default_value = "chatty")]
    workload: Preset,
    /// Sessions, each a link of its own
    #[arg(long, value_name = "N")]
    sessions: Option<u32>,
    /// Messages that a session may have in flight
    #[arg(long, value_name = "N")]
    window: Option<u32>,
    /// The size of a message, envelope included
    #[arg(long, value_name = "BYTES", default_value_t = 200)]
    size: usize,
    /// Addressees of a message, each on another link
    #[arg(long, value_name = "N", default_value_t = 1)]
    fan_out: u32,
    /// Routes, which the traffic uses in turn [default: one a session]
    #[arg(long, value_name = "N")]
    routes: Option<u32>,
    /// Use BATAP, so that every message is acknowledged
    #[arg(long)]
    batap: bool,
    /// The sessions' transport; over UDP, a datagram that is lost or out of order fails the run
    #[arg(long, value_name = "KIND", default_value = "tcp", conflicts_with = "reflect")]
    transport: Transport,
    /// Use TLS, with a throw-away certificate for a switch on this host
    #[arg(long, conflicts_with_all = ["reflect", "target", "listen"])]
    tls: bool,
    /// Whether the switch keeps a journal
    #[arg(long, value_name = "KIND", default_value = "memory")]
    durability: Durability,
}

#[derive(clap::Args)]
struct MethodArgs {
    /// Open loop: send this many messages a second, whatever arrives
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Search for the highest rate whose 99th percentile of latency is within this, such as 500us; or judge a sweep by it
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, conflicts_with = "rate")]
    max_p99: Option<Duration>,
    /// Measure the ceiling: raw AF_XDP frames to a mirror and back, alone or beside --subjects
    #[arg(long, conflicts_with_all = ["rate", "max_p99", "print_config"])]
    reflect: bool,
    /// Vary rate, sessions, window, size, fan-out, routes, or a profile's rtt or scale, and find the knee: such as
    /// window=1,4,16 or rate=1000..64000
    #[arg(long, value_name = "NAME=VALUES", conflicts_with_all = ["reflect", "print_config"])]
    sweep: Option<SweepSpec>,
    /// The length of one measurement [default: 1s; 30s for a profile, 500ms to calibrate]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    duration: Option<Duration>,
    /// How long to send traffic before each measurement
    #[arg(long, value_name = "TIME", default_value = "300ms")]
    warm_up: Period,
    /// Measurements of each subject
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// How long to wait without progress before a message counts as lost
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value = "10s")]
    timeout: Duration,
    /// The generator's kind of sockets [default: xdp on the test bed and with --interface]
    #[arg(long, value_name = "KIND")]
    generator: Option<SocketKind>,
    /// Generator threads, on the first CPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = threads())]
    threads: u16,
    /// The generator's CPUs, with a thread on each
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "threads")]
    cores: Vec<usize>,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["target", "listen"])]
struct LocalArgs {
    /// The setups of the switch to compare [default: xdp,kernel; for hub, both with -sync; for a profile, xdp-sync]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    subjects: Vec<SubjectName>,
    /// Workers of the switch, on the last CPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = threads())]
    workers: u16,
    /// Leave the test bed's checksum and segmentation offloads on
    #[arg(long)]
    offloads: bool,
    /// How the test bed takes frames in [default: in a closed loop over TCP, the fastest for each subject; else softirq]
    #[arg(long, value_name = "MODE", conflicts_with_all = ["loopback", "profile", "calibrate"])]
    napi: Option<NapiMode>,
    /// Use kernel sockets on loopback, which needs no privileges
    #[arg(long, conflicts_with = "offloads")]
    loopback: bool,
    /// Where to make the folder for the switch's journal [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

#[derive(clap::Args)]
struct TwoHostArgs {
    /// Load the MATIP switch that listens here
    #[arg(long, value_name = "HOST[:PORT]", group = "end")]
    target: Option<String>,
    /// This host's interface, for AF_XDP
    #[arg(long, value_name = "NAME", requires = "end")]
    interface: Option<String>,
    /// The generator's addresses [default: those of the interface]
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "target")]
    source: Vec<IpAddr>,
    /// Print the configuration that the target needs for this traffic, and send nothing
    #[arg(long, requires = "target", conflicts_with = "json")]
    print_config: bool,
    /// In that configuration, use the xdp backend on this interface of the target
    #[arg(long, value_name = "NAME", requires = "print_config")]
    target_interface: Option<String>,
    /// Be the mirror for another host's --reflect, on this address, until interrupted
    #[arg(long, value_name = "ADDRESS[:PORT]", group = "end", requires_all = ["reflect", "interface", "allow"])]
    listen: Option<String>,
    /// The sources whose frames the mirror reflects, such as 192.0.2.0/24
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "listen")]
    allow: Vec<IpNet>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Durability {
    Memory,
    Sync,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SubjectName {
    /// The switch on AF_XDP
    Xdp,
    /// The switch on kernel sockets
    Kernel,
    /// As xdp, with BATAP and the journal
    XdpSync,
    /// As kernel, with BATAP and the journal
    KernelSync,
}

impl SubjectName {
    fn backend(self) -> SocketKind {
        if matches!(self, Self::Xdp | Self::XdpSync) { SocketKind::Xdp } else { SocketKind::Kernel }
    }
}

fn threads() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=WORKERS as i64)
}

pub fn run(args: Args) -> Result<()> {
    let location = args.location()?;
    let config = usage(args.config(location));
    if args.hosts.print_config {
        let interface = args.hosts.target_interface.as_deref();
        let settings = args.traffic.settings(SubjectName::Xdp);
        let site = TrialSite::new(&config)?;
        return print(settings.configuration(&config.workload, &site, interface, None).trim_end());
    }
    config.end_on_signals()?;
    if cfg!(debug_assertions) {
        warn!("this is a debug build, whose speed says little; build with --release");
    }
    if let (Some(address), Some(interface)) = (&args.hosts.listen, &args.hosts.interface) {
        return mirror(&args, &config, endpoint(address)?, interface);
    }
    let files = args.report.as_ref().map(|path| ReportFiles::new(path, true, &[])).transpose()?;
    let results = job::run(&args, &config)?;
    print(match &results {
        _ if args.json => serde_json::to_string_pretty(&results)?,
        Results::Bench(runs) if args.calibrate => {
            terminal::render(&report::plan::costs(&Costs::measured(runs)?))
        }
        _ => results.text(),
    })?;
    files.map_or(Ok(()), |files| files.write_one(results))
}

/// On an error, ends the process with the exit status for wrong usage.
fn usage<T>(outcome: Result<T>) -> T {
    outcome
        .unwrap_or_else(|error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}\n")).exit())
}

fn mirror(args: &Args, config: &RunConfig, address: SocketAddr, interface: &str) -> Result<()> {
    #[derive(Serialize)]
    struct MirrorReport {
        frames: u64,
        #[serde(flatten)]
        end: TrialHost,
    }
    let mirror = Mirror::open(interface, address, args.hosts.allow.clone(), &config.generator_cores, config)?;
    info!("reflecting the frames for {address} until interrupted");
    let (frames, end) = mirror.run(&config.interrupted);
    if args.json {
        return print(serde_json::to_string_pretty(&MirrorReport { frames, end })?);
    }
    let drops = end.ring_drops.map_or("unknown".to_owned(), |drops| drops.to_string());
    let (driver, mode) = (end.driver.unwrap_or_default(), end.xdp_mode.unwrap_or_default());
    print(format!("frames reflected: {frames}\nring drops: {drops}\n{driver}, XDP {mode}, on {}", end.host))
}

impl Args {
    /// Without privileges this falls back to loopback, unless an option needs the test bed.
    fn location(&self) -> Result<Location> {
        let (local, hosts) = (&self.local, &self.hosts);
        if let Some(target) = hosts.target.as_ref().or(hosts.listen.as_ref()) {
            let (interface, sources) = (hosts.interface.clone(), hosts.source.clone());
            return Ok(Location::Remote { target: endpoint(target)?, interface, sources });
        }
        if local.loopback {
            return Ok(Location::Loopback);
        }
        match Bed::unavailable()? {
            None => Ok(Location::Bed { offloads: local.offloads }),
            Some(reason) if local.offloads || local.napi.is_some() || self.wants_xdp() => Err(reason.into()),
            Some(reason) => {
                warn!("measuring only the kernel backend, on loopback: {reason:#}");
                Ok(Location::Loopback)
            }
        }
    }

    fn wants_xdp(&self) -> bool {
        let has_xdp_subject = self.local.subjects.iter().any(|name| name.backend() == SocketKind::Xdp);
        has_xdp_subject || self.method.reflect || self.method.generator == Some(SocketKind::Xdp)
    }

    /// Any error is a usage error.
    fn config(&self, location: Location) -> Result<RunConfig> {
        let Args { method, local, .. } = self;
        let has_interface =
            matches!(location, Location::Bed { .. } | Location::Remote { interface: Some(_), .. });
        self.traffic.check(&self.given)?;
        let lacks_interface = self.wants_xdp() && !has_interface;
        ensure!(!lacks_interface, "AF_XDP needs the test bed, or --target with --interface");
        if let Location::Remote { target, sources, .. } = &location {
            let is_mixed = sources.iter().any(|source| source.is_ipv4() != target.is_ipv4());
            ensure!(!is_mixed, "--source and --target mix IPv4 and IPv6");
        }
        let default_generator = if has_interface { SocketKind::Xdp } else { SocketKind::Kernel };
        let defaults = RunConfig::new(self.traffic.workload(method.rate))?;
        let (generator_cores, server_cores) = self.cores()?;
        let default_duration = match self.playing.profile {
            Some(_) => self.playing.default_duration(),
            None if self.calibrate => calibration::DEFAULT_DURATION,
            None => defaults.duration,
        };
        let config = RunConfig {
            location,
            napi: if self.playing.profile.is_some() || self.calibrate { defaults.napi } else { local.napi },
            transport: self.traffic.transport,
            tls: self.traffic.tls,
            generator: method.generator.unwrap_or(default_generator),
            generator_cores,
            server_cores,
            warm_up: method.warm_up.0,
            duration: method.duration.unwrap_or(default_duration),
            repeats: method.repeats,
            latency_bound: method.max_p99,
            timeout: method.timeout,
            scratch: local.scratch.clone().unwrap_or(defaults.scratch),
            ..defaults
        };
        // A sweep replaces one of the values, and checks each of its runs.
        if method.sweep.is_none() {
            config.check()?;
        }
        Ok(config)
    }

    /// Returns the generator's cores and the switch's. They overlap only if there are too few.
    fn cores(&self) -> Result<(Vec<usize>, Vec<usize>)> {
        let (mut allowed, workers) = (bench::allowed_cores()?, usize::from(self.local.workers));
        let mut generator = self.method.cores.clone();
        if generator.is_empty() {
            generator.extend(allowed.iter().cycle().take(self.method.threads.into()));
        }
        let are_allowed = generator.iter().all(|core| allowed.contains(core));
        ensure!(are_allowed, "--cores must be among the CPUs allowed, {allowed:?}");
        ensure!(generator.len() <= WORKERS, "--cores names more than {WORKERS} CPUs");
        ensure!(workers <= allowed.len(), "--workers is {workers}, and there are {} CPUs", allowed.len());
        let threads = generator.len()
            + if self.hosts.target.is_some() || self.hosts.listen.is_some() { 0 } else { workers };
        if threads > allowed.len() {
            warn!("{threads} busy threads share {} CPUs, which spoils the figures", allowed.len());
        }
        allowed.sort_by_key(|core| !generator.contains(core));
        Ok((generator, allowed.split_off(allowed.len() - workers)))
    }

    fn subjects(&self, config: &RunConfig) -> Result<Vec<Box<dyn Subject>>> {
        if matches!(config.location, Location::Remote { .. }) && !self.method.reflect {
            return Ok(vec![Box::new(RemoteSwitch { batap: self.traffic.settings(SubjectName::Xdp).batap })]);
        }
        let switches = self.switches(config)?.into_iter().map(|switch| Box::new(switch) as _);
        Ok(switches.chain(self.method.reflect.then(|| Box::new(Reflector) as _)).collect())
    }

    /// The switches to start on this host. A profile's links always have BATAP.
    fn switches(&self, config: &RunConfig) -> Result<Vec<LocalSwitch>> {
        let (played, on_bed) =
            (self.playing.profile.is_some(), matches!(config.location, Location::Bed { .. }));
        let names = match (&self.local.subjects[..], played, on_bed) {
            ([], ..) if self.method.reflect => &[][..],
            ([], false, false) => &[SubjectName::Kernel],
            ([], false, true) => &[SubjectName::Xdp, SubjectName::Kernel],
            ([], true, false) => &[SubjectName::KernelSync],
            ([], true, true) => &[SubjectName::XdpSync],
            (names, ..) => names,
        };
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let switch = |&name| LocalSwitch { program: program.clone(), settings: self.traffic.settings(name) };
        Ok(names.iter().map(switch).collect())
    }
}

impl TrafficArgs {
    fn check(&self, given: &GivenOptions) -> Result<()> {
        if self.workload == Preset::Hub {
            for option in ["sessions", "window", "size", "fan_out", "routes"] {
                let name = option.replace('_', "-");
                ensure!(
                    !given.has(option),
                    "--{name} cannot be used with --workload hub, whose traffic is fixed"
                );
            }
            ensure!(
                self.durability == Durability::Sync || !given.has("durability"),
                "--durability memory cannot be used with --workload hub, which always has the journal"
            );
        }
        Ok(())
    }

    fn workload(&self, rate: Option<f64>) -> Workload {
        let preset = Workload { rate, ..self.workload.into() };
        if preset.hub {
            return preset;
        }
        let sessions = self.sessions.unwrap_or(preset.sessions);
        Workload {
            sessions,
            window: self.window.unwrap_or(preset.window),
            message_bytes: self.size,
            fan_out: self.fan_out,
            routes: self.routes.unwrap_or(sessions),
            ..preset
        }
    }

    fn settings(&self, name: SubjectName) -> SwitchSettings {
        let stored =
            self.workload == Preset::Hub || matches!(name, SubjectName::XdpSync | SubjectName::KernelSync);
        let sync = stored || self.durability == Durability::Sync;
        SwitchSettings { backend: name.backend(), batap: stored || self.batap, sync }
    }
}

fn endpoint(text: &str) -> Result<SocketAddr> {
    resolve(text)?.first().copied().with_context(|| format!("{text:?} has no address"))
}
