//! What a flood of SYNs does to open sessions, to the switch's memory, and to a partner that connects meanwhile.
//!
//! Everything happens on the test bed. The flood's sender is pinned to the switch's core, where veth then also
//! runs the XDP program on its frames. A number as argument sets the SYNs a second.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use etherparse::PacketBuilder;
use matip_common::limits::HALF_OPEN_CONNECTIONS;
use matip_lab::bench::RunConfig;
use matip_lab::bench::site::{SocketKind, TrialSite};
use matip_lab::bench::switch::{LocalSwitch, SwitchSettings};
use matip_lab::bench::workload::Preset;
use matip_lab::process::SwitchProcess;
use matip_server::runtime::cores;
use socket2::{Domain, Socket, Type};

const DEFAULT_RATE: u32 = 50_000;
const MEASURED: Duration = Duration::from_secs(3);
/// The flood and the newcomer stop after this long, even if the trial fails.
const LONGEST_TRIAL: Duration = Duration::from_secs(8);
const MAX_GROWTH_MIB: f64 = 32.0;

/// Each flood comes from the 65,536 addresses that start here.
const ALLOWED: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const DENIED: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);
const NEWCOMERS_OPEN: &[u8] = b"\x01\xFE\x00\x0A\x04\x02\xFF\xF0\x00\x00";
const ACCEPT: [u8; 5] = *b"\x01\xFD\x00\x05\x00";

struct Figures {
    messages_per_second: f64,
    resident_mib: f64,
    syns_per_second: f64,
    denied: u64,
    cookies: u64,
    /// How long each of the newcomer's sessions took to open.
    opens: Vec<Duration>,
}

fn syn(source: SocketAddrV4, target: SocketAddrV4) -> Vec<u8> {
    let ip = PacketBuilder::ipv4(source.ip().octets(), target.ip().octets(), 64);
    let mut packet = Vec::with_capacity(40);
    ip.tcp(source.port(), target.port(), 1, u16::MAX)
        .syn()
        .write(&mut packet, &[])
        .expect("a SYN fits a packet");
    packet
}

/// Sends SYNs while `goes_on`, and returns the rate that it reached.
fn flood(sources: Ipv4Addr, target: SocketAddr, rate: u32, goes_on: impl Fn() -> bool) -> Result<f64> {
    let SocketAddr::V4(target) = target else { bail!("the bed's switch listens on IPv4") };
    let socket = Socket::new(Domain::IPV4, Type::RAW, Some(libc::IPPROTO_RAW.into()))?;
    let (start, mut sent) = (Instant::now(), 0_u32);
    while goes_on() {
        if f64::from(sent) >= start.elapsed().as_secs_f64() * f64::from(rate) {
            thread::sleep(Duration::from_millis(1));
            continue;
        }
        let source =
            SocketAddrV4::new((sources.to_bits() + sent % 65_536).into(), 1024 + (sent >> 16) as u16);
        socket.send_to(&syn(source, target), &target.into())?;
        sent += 1;
    }
    Ok(f64::from(sent) / start.elapsed().as_secs_f64())
}

/// Another partner, on kernel sockets, opens a new session ten times a second.
fn keep_connecting(target: SocketAddr, goes_on: impl Fn() -> bool) -> Result<Vec<Duration>> {
    let mut opens = Vec::new();
    while goes_on() {
        thread::sleep(Duration::from_millis(100));
        let (start, mut answer) = (Instant::now(), [0; ACCEPT.len()]);
        let mut stream = TcpStream::connect_timeout(&target, Duration::from_secs(4))?;
        stream.set_read_timeout(Some(Duration::from_secs(4)))?;
        stream.write_all(NEWCOMERS_OPEN)?;
        stream.read_exact(&mut answer)?;
        ensure!(answer == ACCEPT, "its open got the answer {answer:02X?}");
        opens.push(start.elapsed());
    }
    Ok(opens)
}

fn start_switch(local: &LocalSwitch, site: &TrialSite, config: &RunConfig) -> Result<SwitchProcess> {
    let links = format!(
        "{}\n[[link]]\nname = 'flooder'\nallow = ['{ALLOWED}/16']\nbatap = false\n\
         [[link]]\nname = 'newcomer'\nallow = ['{}']\npeer_hld = 0xFFF0\nbatap = false\n",
        local.settings.links(&config.workload, site),
        site.sources[0],
    );
    local.start(site, config, &links)
}

/// Fails unless every message arrives once and in order, and the newcomer always gets in.
fn trial(config: &RunConfig, sources: Ipv4Addr, rate: u32) -> Result<Figures> {
    let site = TrialSite::new(config)?;
    let settings = SwitchSettings { backend: SocketKind::Xdp, batap: false, sync: false };
    let local = LocalSwitch { program: env!("CARGO_BIN_EXE_matip-under-bench").into(), settings };
    let mut switch = start_switch(&local, &site, config)?;
    let (target, start, over) = (switch.address(), Instant::now(), AtomicBool::new(false));
    let goes_on = || !over.load(Relaxed) && start.elapsed() < LONGEST_TRIAL;
    let flood_from_the_switchs_core = || {
        cores::pin(config.server_cores[0]);
        flood(sources, target, rate, goes_on)
    };
    let (load, syns, opens) = thread::scope(|scope| {
        let flooder = scope.spawn(|| site.at_generator(flood_from_the_switchs_core));
        let newcomer = scope.spawn(|| site.at_generator(|| keep_connecting(target, goes_on)));
        let load = local.load(&mut switch, &site, config);
        over.store(true, Relaxed);
        (load, flooder.join().unwrap(), newcomer.join().unwrap())
    });
    let (load, interface) = (load?, switch.report()?.interfaces.remove(0));
    Ok(Figures {
        messages_per_second: load.messages_per_second,
        resident_mib: load.server_resident_bytes.context("the switch's memory is unknown")? as f64
            / 1_048_576.0,
        syns_per_second: syns?,
        denied: interface.verdicts.denied,
        cookies: interface.counters["syn_cookies_sent"],
        opens: opens.context("another partner could not connect")?,
    })
}

fn main() -> Result<()> {
    let rate = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(DEFAULT_RATE);
    let usual = RunConfig::new(Preset::Windowed.into())?;
    let config = RunConfig { duration: MEASURED, timeout: Duration::from_secs(4), ..usual };
    println!(
        "{} sessions with {} messages in flight each, from core {}. The switch and the flood's sender share core {}.",
        config.workload.sessions, config.workload.window, config.generator_cores[0], config.server_cores[0]
    );
    println!("flood      SYNs/s  messages/s  resident MiB   denied      cookies  opens  slowest open");
    let measure = |name: &str, sources, rate| {
        let figures = trial(&config, sources, rate).with_context(|| format!("flood: {name}"))?;
        let Figures { messages_per_second, resident_mib, syns_per_second, denied, cookies, opens } = &figures;
        let slowest = opens.iter().max().context("another partner never tried to connect")?;
        println!(
            "{name:8} {syns_per_second:8.0} {messages_per_second:11.0} {resident_mib:13.1} {denied:8} \
             {cookies:12} {:6} {slowest:13.1?}",
            opens.len()
        );
        anyhow::Ok(figures)
    };
    let calm = measure("none", DENIED, 0)?;
    let (denied, allowed) = (measure("denied", DENIED, rate)?, measure("allowed", ALLOWED, rate)?);

    let kept = 100.0 * denied.messages_per_second / calm.messages_per_second;
    let growth = allowed.resident_mib - calm.resident_mib;
    let kept_allowed = 100.0 * allowed.messages_per_second / calm.messages_per_second;
    println!(
        "No message was lost. Denied: {kept:.0}% of the rate was kept. Allowed: {kept_allowed:.0}%, and {growth:.1} MiB more."
    );
    ensure!(denied.denied > 0, "the flood from denied sources never arrived");
    let is_full = allowed.cookies > 0;
    ensure!(is_full, "the flood was too thin to fill the {HALF_OPEN_CONNECTIONS} half-open places");
    ensure!(kept >= 50.0, "a flood from denied sources took more than half the rate");
    ensure!(growth < MAX_GROWTH_MIB, "a flood from an allowed prefix took {MAX_GROWTH_MIB} MiB or more");
    Ok(())
}
