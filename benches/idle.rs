//! The resident memory of idle sessions on the xdp backend: 100,000 are opened, carry some traffic, and fall silent.
//!
//! Everything happens on the test bed. The partners use AF_XDP too, since as many sockets would need more descriptors
//! than a process usually may have. A number as argument sets the sessions.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use matip_common::mailbox::Waker;
use matip_common::time::Clock;
use matip_lab::bed::{Bed, BedOptions};
use matip_lab::bench::RunConfig;
use matip_lab::bench::protocol::{self, Matip, Protocol, ProtocolEvent};
use matip_lab::bench::workload::Preset;
use matip_lab::process::SwitchProcess;
use matip_net::xdp::attachment::{self, Attachment, XdpOptions};
use matip_net::xdp::program::SteeringRules;
use matip_net::xdp::uplink::Uplink;
use matip_net::{Backend, ReadStatus, Signal, StreamId, netlink};
use matip_server::runtime::{cores, footprint};
use matip_wire::matip::{self, Packet};
use tempfile::TempDir;

const SESSIONS: usize = 100_000;
const MAX_BYTES_PER_SESSION: u64 = 12_000;
/// The partners' addresses. Each has one busy session at a time, and enough ports for its part of all sessions.
const SOURCES: usize = 64;
const PRIORITIES: [&str; 4] = ["QS", "QU", "QK", "QD"];
const BATAP_WINDOW: u32 = 7;
/// How long all sessions are silent before the memory is read.
const IDLE: Duration = Duration::from_secs(3);
/// A trial fails if no session has finished its traffic for this long.
const TIMEOUT: Duration = Duration::from_secs(30);

fn source(session: usize) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, (SOURCES + session % SOURCES) as u8).into()
}

fn uses_batap(link: usize) -> bool {
    link % 2 == 1
}

/// The number that tells a link from the others of its source.
fn number_at_source(link: usize) -> u32 {
    (link / SOURCES) as u32
}

fn address(link: usize) -> String {
    format!("L{link:06}")
}

/// Session `n` belongs to link `n` modulo `links`. Each link may send to itself.
fn configuration(bed: &Bed, core: usize, sessions: usize, links: usize) -> String {
    let (listener, interface) = (bed.switch.ipv4[0], &bed.switch.interface);
    let mut text = format!(
        "cores = [{core}]\n[[listen]]\naddress = '{listener}'\nbackend = 'xdp'\ninterface = '{interface}'\n"
    );
    for link in 0..links {
        let (source, hld, batap) = (source(link), protocol::hld(number_at_source(link)), uses_batap(link));
        let (sessions, address) = (sessions.div_ceil(links), address(link));
        let _ = write!(
            text,
            "[[link]]\nname = '{address}'\nallow = ['{source}']\npeer_hld = {hld}\nbatap = {batap}\nhairpin = true\n\
             sessions = {sessions}\n[[route]]\nmatch = '{address}'\nlink = '{address}'\n"
        );
    }
    text
}

/// A session that sends its messages to its own link, and expects them back. It then says stop, so that the link's next
/// session gets its own messages too, and has finished once a status query shows that the switch has heard that.
struct BusySession {
    number: usize,
    link: usize,
    protocol: Matip,
    is_open: bool,
    sent: usize,
    /// By priority, since only those of one priority keep their order.
    received: [usize; 4],
    acknowledged: usize,
    has_stopped: bool,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl BusySession {
    fn new(number: usize, link: usize) -> BusySession {
        let mut protocol = Matip::new(number_at_source(link), uses_batap(link).then_some(BATAP_WINDOW));
        let (is_open, sent, received, acknowledged, has_stopped, input, mut output) = Default::default();
        protocol.open(&mut output);
        BusySession {
            number,
            link,
            protocol,
            is_open,
            sent,
            received,
            acknowledged,
            has_stopped,
            input,
            output,
        }
    }

    fn messages(&self) -> usize {
        if self.number.is_multiple_of(101) { 1000 } else { 20 }
    }

    fn message(&self, index: usize) -> Vec<u8> {
        let length = match index {
            1 if self.number.is_multiple_of(31) => 60_000,
            1 => 12_000,
            _ => 200,
        };
        let mut message = format!(
            "\r\n\x01{} {}\r\n.JFKKKAA\r\n\x02{} {index} ",
            PRIORITIES[index % 4],
            address(self.link),
            self.number
        )
        .into_bytes();
        message.resize(length - 3, b'X');
        message.extend(b"\r\n\x03");
        message
    }

    /// The priority whose next message this is.
    fn priority_of(&self, message: &[u8]) -> Result<usize> {
        let is_next = |&priority: &usize| message == self.message(self.received[priority] * 4 + priority);
        (0..4).find(is_next).context("it got a message that was not due")
    }

    /// Handles the input, and adds to the output. Returns whether the session has finished.
    fn advance(&mut self) -> Result<bool> {
        let mut used = 0;
        while let Some((event, length)) = self.protocol.read(&self.input[used..], &mut self.output)? {
            match event {
                ProtocolEvent::Opened => self.is_open = true,
                ProtocolEvent::Message(message) => self.received[self.priority_of(message)?] += 1,
                ProtocolEvent::Accepted(count) => self.acknowledged += count as usize,
                ProtocolEvent::Nothing if self.has_stopped => return Ok(true),
                _ => bail!("it got a marked message, or a packet that it did not ask for"),
            }
            used += length;
        }
        self.input.drain(..used);
        while self.is_open && self.sent < self.messages() && self.protocol.may_send() {
            self.protocol.send(&self.message(self.sent), &mut self.output);
            self.sent += 1;
        }
        self.protocol.end_turn(&mut self.output);
        let is_acknowledged = !self.protocol.acknowledges() || self.acknowledged == self.sent;
        if self.received.iter().sum::<usize>() == self.messages() && is_acknowledged && !self.has_stopped {
            [Packet::Stop, Packet::StatusQuery].iter().for_each(|packet| packet.encode(&mut self.output));
            self.has_stopped = true;
        }
        Ok(false)
    }
}

struct Partners {
    backend: Box<dyn Backend>,
    _attachment: Attachment,
    clock: Clock,
    target: SocketAddr,
    sessions: usize,
    links: usize,
    busy: HashMap<usize, BusySession>,
}

impl Partners {
    fn new(bed: &Bed, sessions: usize, links: usize) -> Result<Partners> {
        let (target, device) = ((bed.switch.ipv4[0], matip::PORT).into(), bed.peers.device()?.index);
        let (attachment, backend) = bed.peers.run(|| {
            for number in 0..SOURCES {
                netlink::add_address(device, IpNet::new(source(number), 24)?)?;
            }
            let dialled = (0..SOURCES).map(|number| (source(number), target)).collect();
            let rules = SteeringRules { dialled, ..SteeringRules::default() };
            let mut attachment =
                Attachment::new(Uplink::find(&bed.peers.interface)?, rules, XdpOptions::default())?;
            let queues = attachment::assign_queues(&attachment.uplink.devices, None, 1)?.remove(0);
            let stack = attachment.stacks(&[(Waker::new()?, queues)], Vec::new())?.remove(0);
            anyhow::Ok((attachment, Box::new(stack)))
        })?;
        let (clock, busy) = Default::default();
        Ok(Partners { backend, _attachment: attachment, clock, target, sessions, links, busy })
    }

    fn dial(&mut self, number: usize) -> Result<()> {
        if number < self.sessions {
            let stream = self.backend.dial(Some(source(number)), self.target)?;
            self.busy.insert(stream.0, BusySession::new(number, number % self.links));
        }
        Ok(())
    }

    /// Returns whether a session has finished. The next one of its source is then dialled.
    fn turn(&mut self) -> Result<bool> {
        let (mut signals, mut any_finished) = (Vec::new(), false);
        if !self.backend.poll(self.clock.now(), &mut signals) {
            std::thread::yield_now();
        }
        for signal in signals {
            let (Signal::Connected { stream, .. } | Signal::Readable(stream) | Signal::Progress(stream)) =
                signal
            else {
                bail!("the switch has connected to a partner")
            };
            if self.serve(stream)?
                && let Some(finished) = self.busy.remove(&stream.0)
            {
                self.dial(finished.number + SOURCES)?;
                any_finished = true;
            }
        }
        self.backend.flush();
        Ok(any_finished)
    }

    fn serve(&mut self, stream: StreamId) -> Result<bool> {
        let Some(session) = self.busy.get_mut(&stream.0) else { return Ok(false) };
        let number = session.number;
        loop {
            match self.backend.read(stream, &mut |bytes| session.input.extend_from_slice(bytes)) {
                ReadStatus::More => {}
                ReadStatus::Drained => break,
                end => bail!("session {number} has ended: {end:?}"),
            }
        }
        let has_finished = session.advance().with_context(|| format!("session {number}"))?;
        let taken = self.backend.write(stream, &session.output).map_err(std::io::Error::from)?;
        session.output.drain(..taken);
        Ok(has_finished)
    }

    fn run(&mut self) -> Result<()> {
        self.turn()?;
        (0..SOURCES).try_for_each(|number| self.dial(number))?;
        let mut progressed = Instant::now();
        while !self.busy.is_empty() || progressed.elapsed() < IDLE {
            if self.turn()? {
                progressed = Instant::now();
            }
            ensure!(progressed.elapsed() < TIMEOUT, "{} sessions are stuck", self.busy.len());
        }
        Ok(())
    }
}

/// Returns the switch's resident bytes before the first session, and with all of them idle.
fn trial(config: &RunConfig, sessions: usize, links: usize) -> Result<[u64; 2]> {
    let (bed, folder) =
        (Bed::new(BedOptions::default())?, TempDir::with_prefix_in("matip-idle-", &config.scratch)?);
    let program = Path::new(env!("CARGO_BIN_EXE_matip-under-bench"));
    let text = configuration(&bed, config.server_cores[0], sessions, links);
    let mut switch = SwitchProcess::start(program, &text, folder.path(), Some(&bed.switch))?;
    let pid = switch.pid();
    let resident = || footprint::resident_bytes(pid).context("the switch's memory is unknown");
    let (before, mut partners) = (resident()?, Partners::new(&bed, sessions, links)?);
    // The switch would inherit the main thread's core, so the partners get a thread of their own.
    bed.peers.run(|| {
        cores::pin(config.generator_cores[0]);
        partners.run()
    })?;
    let (after, counters) = (resident()?, switch.report()?.counters);
    let open = counters["sessions_opened"] - counters["sessions_ended"];
    ensure!(open == sessions as u64, "only {open} sessions are open");
    ensure!(counters["delivered"] == counters["accepted"], "some messages are still in flight");
    Ok([before, after])
}

fn main() -> Result<()> {
    let sessions = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(SESSIONS);
    ensure!((SOURCES..=SESSIONS).contains(&sessions), "the sessions must be from {SOURCES} to {SESSIONS}");
    let (config, mut worst) = (RunConfig::new(Preset::Chatty.into())?, 0);
    println!("sessions    links  MB at start  MB when idle  bytes a session  of which growth");
    for links in [sessions, SOURCES] {
        let [before, after] =
            trial(&config, sessions, links).with_context(|| format!("with {links} links"))?;
        let [each, growth] = [after, after.saturating_sub(before)].map(|bytes| bytes / sessions as u64);
        let [before, after] = [before, after].map(|bytes| bytes / 1_000_000);
        println!("{sessions:8} {links:8} {before:12} {after:13} {each:16} {growth:16}");
        worst = worst.max(each);
    }
    ensure!(worst <= MAX_BYTES_PER_SESSION, "an idle session takes more than {MAX_BYTES_PER_SESSION} bytes");
    Ok(())
}
