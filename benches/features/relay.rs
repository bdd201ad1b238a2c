//! The features that a message meets on its way from one BATAP session to others.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_lab::process::SwitchProcess;
use matip_wire::charset::{Charset, Page};
use matip_wire::{Address, envelope};

use crate::cluster::Nodes;
use crate::cost::Cost;
use crate::hub::{self, Hub};
use crate::peers::{self, BURST, LISTENER, MESSAGE_BYTES, Receiver, Sender, Stream, Template, WINDOW};
use crate::table::{Row, Table, grouped};

pub const WARM_UP: Duration = Duration::from_millis(200);
pub const PERIOD: Duration = Duration::from_millis(800);
/// A short message, and the longest that Type B networks usually carry.
const LENGTHS: [usize; 2] = [MESSAGE_BYTES, 3800];

/// The rows of the plain message: in ASCII, over TCP, with one addressee, on a single switch.
pub struct Plain([Row; 2]);

impl Plain {
    pub fn short(&self) -> Option<Row> {
        Some(self.0[0])
    }

    /// Adds a row for each length, and compares it with the plain message of that length.
    pub fn compare(&self, table: &mut Table, what: &str, time: impl Fn(usize) -> Result<Cost>) -> Result<()> {
        for (length, plain) in LENGTHS.into_iter().zip(self.0) {
            table.add(&format!("{}{what}", bytes(length)), "message", time(length)?, Some(plain));
        }
        Ok(())
    }
}

fn bytes(length: usize) -> String {
    format!("{} bytes", grouped(length as u64))
}

/// One sender, whose every message goes to each of the receivers.
struct Relay {
    sender: Sender,
    receivers: Vec<Receiver>,
}

impl Relay {
    /// AA sends to BA.
    fn between<S: Stream>(connect: impl Fn() -> Result<S>, length: usize) -> Result<Relay> {
        let message = Template::new(&["BA"], length);
        let receivers = vec![Receiver::new(connect()?, "BA", message.clone())?];
        Ok(Relay { sender: Sender::new(connect()?, "AA", message)?, receivers })
    }

    /// The units are deliveries.
    fn time(mut self, switches: &[SwitchProcess]) -> Result<Cost> {
        self.run_for(WARM_UP)?;
        Cost::of(switches, || self.run_for(PERIOD))
    }

    fn time_on(self, hub: &Hub) -> Result<Cost> {
        self.time(std::slice::from_ref(&hub.switch))
    }

    fn run_for(&mut self, period: Duration) -> Result<u64> {
        let (begin, first) = (Instant::now(), self.sender.sent);
        while begin.elapsed() < period {
            self.sender.burst()?;
            self.receive_until(self.sender.sent.saturating_sub(WINDOW - BURST))?;
        }
        self.receive_until(self.sender.sent)?;
        Ok((self.sender.sent - first) * self.receivers.len() as u64)
    }

    fn receive_until(&mut self, count: u64) -> Result<()> {
        self.receivers.iter_mut().try_for_each(|receiver| receiver.receive_until(count))
    }
}

fn time_plain(matip: &Path, length: usize) -> Result<Cost> {
    let hub = Hub::start(matip, &peers::configuration())?;
    Relay::between(|| peers::connect(hub.address()), length)?.time_on(&hub)
}

pub fn plain(matip: &Path, table: &mut Table) -> Result<Plain> {
    let short = table.add(&bytes(LENGTHS[0]), "message", time_plain(matip, LENGTHS[0])?, None);
    let long = table.add(&bytes(LENGTHS[1]), "message", time_plain(matip, LENGTHS[1])?, Some(short));
    Ok(Plain([short, long]))
}

pub fn long(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for length in [10_000, 60_000] {
        let mut cost = time_plain(matip, length)?;
        cost.units *= (length / MESSAGE_BYTES) as u64;
        table.add(&bytes(length), &bytes(MESSAGE_BYTES), cost, plain.short());
    }
    Ok(())
}

pub fn fan_out(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for count in [2, 32] {
        let names = Vec::from_iter((0..count).map(|number| format!("{number:02}")));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let links = String::from_iter(names.iter().map(|name| peers::batap_link(name, "")));
        let hub = Hub::start(matip, &(peers::configuration() + &links))?;
        // Each further addressee takes eight bytes, so that the text stays as long as the plain message's.
        let message = Template::new(&names, MESSAGE_BYTES + 8 * (count - 1));
        let receiver = |name: &&str| {
            let (addressee, mut bytes) = (format!("LHRKK{name}").parse::<Address>()?, Vec::new());
            envelope::rewrite(&message.bytes, &[addressee], true, &mut bytes)?;
            Receiver::new(peers::connect(hub.address())?, name, Template { bytes, ..message })
        };
        let receivers = names.iter().map(receiver).collect::<Result<_>>()?;
        let relay = Relay { sender: Sender::new(peers::connect(hub.address())?, "AA", message)?, receivers };
        table.add(&format!("{count} links"), "delivery", relay.time_on(&hub)?, plain.short());
    }
    Ok(())
}

pub fn copies(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for (input, others) in [("1 rule", 0), ("100 rules, of which 1 matches", 99)] {
        let rule =
            |number| format!("[[copy]]\nlink = 'DL'\ntypes = ['MVT']\naddressees = ['?????{number:02}']\n");
        let rules = String::from_iter((0..others).map(rule)) + "[[copy]]\nlink = 'CX'\ntypes = ['MVT']\n";
        let hub = Hub::start(matip, &(peers::configuration() + &rules))?;
        let mut relay = Relay::between(|| peers::connect(hub.address()), MESSAGE_BYTES)?;
        let copy = relay.sender.template.clone();
        relay.receivers.push(Receiver::new(peers::connect(hub.address())?, "CX", copy)?);
        table.add(input, "delivery", relay.time_on(&hub)?, plain.short());
    }
    Ok(())
}

pub fn tls(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    plain.compare(table, "", |length| {
        let (hub, identity) = crate::tls::start(matip, &peers::configuration())?;
        Relay::between(|| crate::tls::connect(&hub, &identity), length)?.time_on(&hub)
    })
}

pub fn in_ebcdic(message: Template) -> Template {
    let charset = Charset::ebcdic(Page::Cp037);
    let bytes = message.bytes.iter().map(|&byte| charset.write(byte)).collect();
    Template { bytes, ebcdic: Some(charset), ..message }
}

pub fn ebcdic(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for (what, coded) in [(", from EBCDIC", "AA"), (", to EBCDIC", "BA")] {
        let link = |name| peers::batap_link(name, if name == coded { "coding = 'ebcdic'" } else { "" });
        plain.compare(table, what, |length| {
            let hub = Hub::start(matip, &[LISTENER, &link("AA"), &link("BA")].concat())?;
            let ascii = || Template::new(&["BA"], length);
            let message = |name| if name == coded { in_ebcdic(ascii()) } else { ascii() };
            let receivers = vec![Receiver::new(peers::connect(hub.address())?, "BA", message("BA"))?];
            let sender = Sender::new(peers::connect(hub.address())?, "AA", message("AA"))?;
            Relay { sender, receivers }.time_on(&hub)
        })?;
    }
    Ok(())
}

pub fn replication(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    plain.compare(table, ", 3 nodes", |length| {
        let folder = hub::scratch()?;
        let mut nodes = Nodes::new(folder.path(), None)?;
        nodes.program = matip;
        let start = |node| nodes.start(node, &peers::configuration());
        let switches = [start(0)?, start(1)?, start(2)?];
        nodes.form()?;
        Relay::between(|| peers::connect(switches[0].address()), length)?.time(&switches)
    })
}

/// The small backlog fits into the switch's memory, and the large one is read back from the journal.
pub fn drain(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for count in [10_000, 2_000_000] {
        let hub = Hub::start(matip, &peers::configuration())?;
        let cost = Cost::repeated(|| {
            hub.fill("DL", count)?;
            let cost =
                hub.time(|| Receiver::open(hub.address(), "DL")?.receive_until(count).map(|()| count))?;
            hub.await_empty("DL").map(|()| cost)
        })?;
        table.add(&format!("{} queued", grouped(count)), "message", cost, plain.short());
    }
    Ok(())
}
