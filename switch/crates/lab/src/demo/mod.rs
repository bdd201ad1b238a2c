//! The demo: plays a script of airline messages through a real switch, and checks every byte that arrives.

mod script;
mod setup;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use matip_client::Client;
use matip_common::text::printable;
use matip_net::xdp::startup::Unavailable;
use matip_record::Reason;
use matip_server::runtime::report::SwitchReport;
use serde::Serialize;

use self::script::{DemoMessage, DemoStep, LINKS, LONDON, STEPS};
use self::setup::{DemoSetup, TIMEOUT};
use super::bed::{Bed, BedOptions};

/// What the demo observed. It exists only if every check passed.
#[derive(Serialize)]
pub struct DemoResult {
    pub backend: String,
    pub address: SocketAddr,
    pub xdp: Option<XdpDetails>,
    /// Why the kernel backend ran instead.
    pub xdp_unavailable: Option<String>,
    /// Whether AF_XDP would have worked under sudo.
    #[serde(skip)]
    pub needs_root: bool,
    pub links: &'static [script::DemoLink],
    pub acts: Vec<StepResult>,
    /// The switch's own counts, which agree with what its peers saw.
    pub accepted: u64,
    pub delivered: u64,
    pub intercepted: u64,
}

#[derive(Serialize)]
pub struct XdpDetails {
    pub interface: String,
    pub driver: String,
    pub mode: String,
    pub frames_received: u64,
    pub frames_sent: u64,
}

#[derive(Serialize)]
pub struct StepResult {
    pub title: &'static str,
    /// The messages in the order of their arrival.
    pub messages: Vec<MessageResult>,
}

#[derive(Serialize)]
pub struct MessageResult {
    /// The message's position in the order of sending, from 1.
    pub number: usize,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub about: &'static str,
    #[serde(rename = "priority_code")]
    pub priority: &'static str,
    pub from: &'static str,
    pub to: Vec<&'static str>,
    pub text: &'static [&'static str],
    pub copies: Vec<CopyResult>,
    /// The addressee for which there is no route.
    pub intercepted: Option<&'static str>,
}

#[derive(Serialize)]
pub struct CopyResult {
    pub link: &'static str,
    pub addressees: &'static str,
}

/// Runs `program` as the switch: on AF_XDP if this process and the kernel can, and else on kernel sockets.
pub fn run(program: &Path) -> Result<DemoResult> {
    let unavailable = Bed::unavailable()?;
    let bed = unavailable.is_none().then(|| Bed::new(BedOptions::default())).transpose()?;
    let mut setup = DemoSetup::new(program, bed)?;
    let acts =
        play(&setup).map_err(|error| anyhow!("{error:#}\nThe switch's log:\n{}", setup.switch.log()))?;
    let report = setup.switch.stop()?;
    check_counters(&report, &setup.switch.log())?;

    let listener = &setup.switch.ready.listeners[0];
    let xdp = report.interfaces.into_iter().next().map(|interface| XdpDetails {
        frames_received: interface.counters["frames_received"],
        frames_sent: interface.counters["frames_sent"],
        interface: interface.name,
        driver: interface.driver,
        mode: interface.mode,
    });

    Ok(DemoResult {
        backend: listener.backend.clone(),
        address: listener.address,
        xdp,
        needs_root: matches!(unavailable, Some(Unavailable::Privileges(_)))
            && !rustix::process::geteuid().is_root(),
        xdp_unavailable: unavailable.map(|reason| reason.to_string()),
        links: &LINKS,
        acts,
        accepted: report.counters["accepted"],
        delivered: report.counters["delivered"],
        intercepted: report.counters["intercepted"],
    })
}

fn play(setup: &DemoSetup) -> Result<Vec<StepResult>> {
    let mut peers = DemoPeers { setup, clients: Default::default(), sent: 0 };
    for link in (0..LINKS.len()).filter(|&link| link != LONDON) {
        peers.client(link)?;
    }
    let acts = STEPS.iter().map(|step| peers.run_step(step)).collect::<Result<_>>()?;
    for (client, link) in peers.clients.into_iter().zip(LINKS) {
        let client = client.expect("every link has had its turn");
        client.close(|_| bail!("{} got a message that was not for it", link.name))?;
    }
    Ok(acts)
}

struct DemoPeers<'a> {
    setup: &'a DemoSetup,
    clients: [Option<Client>; LINKS.len()],
    sent: usize,
}

impl DemoPeers<'_> {
    /// Returns a link's client, and opens its session on first use.
    fn client(&mut self, link: usize) -> Result<&mut Client> {
        let open =
            || self.setup.open(link).with_context(|| format!("{} cannot open its session", LINKS[link].name));
        let client = self.clients[link].take().map_or_else(open, Ok)?;
        Ok(self.clients[link].insert(client))
    }

    fn run_step(&mut self, step: &DemoStep) -> Result<StepResult> {
        for message in step.messages {
            let client = self.client(message.from)?;
            let sent = client.send(message.bytes().as_bytes()).and_then(|()| client.flush());
            sent.with_context(|| format!("{} cannot send its {}", LINKS[message.from].name, message.kind()))?;
        }
        let first = self.sent + 1;
        self.sent += step.messages.len();
        let messages = step.arrival.iter().map(|&index| self.collect(&step.messages[index], first + index));
        Ok(StepResult { title: step.title, messages: messages.collect::<Result<_>>()? })
    }

    /// Receives, checks and acknowledges every copy of a message.
    fn collect(&mut self, message: &DemoMessage, number: usize) -> Result<MessageResult> {
        let mut copies = Vec::new();
        for &(link, addressees) in message.copies {
            let name = LINKS[link].name;
            expect(self.client(link)?, message.copy_for(addressees).as_bytes())
                .with_context(|| format!("{name} did not get message {number}, the {}", message.kind()))?;
            copies.push(CopyResult { link: name, addressees });
        }
        Ok(MessageResult {
            number,
            kind: message.kind(),
            about: message.about,
            priority: message.priority,
            from: LINKS[message.from].name,
            to: message.to.split(' ').collect(),
            text: message.text,
            copies,
            intercepted: message.unroutable,
        })
    }
}

fn expect(client: &mut Client, expected: &[u8]) -> Result<()> {
    let received = client.receive(Some(Instant::now() + TIMEOUT))?.context("nothing arrived")?;
    ensure!(received.message == expected, "this arrived in its place: {}", printable(&received.message));
    ensure!(!received.possible_duplicate, "it is marked as a possible duplicate");
    Ok(client.acknowledge(&received)?)
}

/// Checks the switch's counters and log against the script.
fn check_counters(report: &SwitchReport, log: &str) -> Result<()> {
    let messages = || STEPS.iter().flat_map(|step| step.messages);
    for (counter, expected) in [
        ("accepted", messages().count()),
        ("delivered", messages().map(|message| message.copies.len()).sum()),
        ("intercepted", messages().filter_map(|message| message.unroutable).count()),
    ] {
        let counted = report.counters[counter] as usize;
        ensure!(counted == expected, "the switch counts {counted} {counter}, where {expected} were due");
    }
    let reason = Reason::NoRoute.to_string();
    for addressee in messages().filter_map(|message| message.unroutable) {
        let is_logged = log.lines().any(|line| line.contains(addressee) && line.contains(&reason));
        ensure!(is_logged, "the switch did not log that {addressee} has no route:\n{log}");
    }
    for interface in &report.interfaces {
        ensure!(interface.counters["frames_leaked"] == 0, "frame buffers leaked on {}", interface.name);
    }
    Ok(())
}
